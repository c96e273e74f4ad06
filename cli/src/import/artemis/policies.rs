//! Address settings, as the attributes of a queue.

use crate::import::names::dead_letter_affix;
use crate::import::node::Node;
use crate::import::plan::{Attributes, Pause, Plan};

const DELIVERY_ATTEMPTS_DEFAULT: u64 = 10;
const TRANSLATED: [&str; 22] = [
    "default-exclusive-queue",
    "default-group-buckets",
    "auto-create-queues",
    "auto-create-addresses",
    "address-full-policy",
    "max-size-bytes",
    "max-size-messages",
    "page-limit-messages",
    "dead-letter-address",
    "max-delivery-attempts",
    "redelivery-delay",
    "redelivery-delay-multiplier",
    "max-redelivery-delay",
    "auto-create-dead-letter-resources",
    "dead-letter-queue-prefix",
    "dead-letter-queue-suffix",
    "default-max-consumers",
    "expiry-address",
    "auto-create-expiry-resources",
    "expiry-queue-prefix",
    "expiry-queue-suffix",
    "max-expiry-delay",
];

/// The address settings that match one address, the most specific first.
pub struct Policy<'a>(pub Vec<&'a Node>);

impl<'a> Policy<'a> {
    /// Each property comes from the most specific setting that has it.
    pub fn at(&self, name: &str) -> Option<&'a Node> {
        self.0.iter().find_map(|setting| setting.at(name))
    }

    pub fn attributes(&self, address: Option<&str>, plan: &mut Plan) -> anyhow::Result<Attributes> {
        let mut attributes = Attributes::default();
        self.limits(&mut attributes)?;
        attributes.pause = self.pause()?;
        self.dead_letters(address, &mut attributes, plan)?;
        self.life_max(&mut attributes)?;
        attributes.expiry_queue = self.expiry_queue(address, plan)?;
        Ok(attributes)
    }

    pub fn makes_queues(&self) -> anyhow::Result<bool> {
        let switches = ["auto-create-queues", "auto-create-addresses"].map(|name| self.at(name));
        let mut is_on = true;
        for node in switches.into_iter().flatten() {
            is_on &= node.flag()?;
            node.mapped(match node.flag()? {
                true => "A QMODEL with ONDEMAND, unless another setting forbids it",
                false => "No such queue is made on demand",
            });
        }
        Ok(is_on)
    }

    fn limits(&self, attributes: &mut Attributes) -> anyhow::Result<()> {
        if let Some(node) = self.at("max-size-bytes") {
            attributes.limit_memory(node)?;
        }
        let mut policy = "PAGE";
        if let Some(node) = self.at("address-full-policy") {
            policy = node.choice(&["PAGE", "BLOCK", "FAIL", "DROP"])?;
            if policy == "DROP" {
                policy = "FAIL";
                node.unsupported("Highbar drops no message in silence; FULLPOL(FAIL) rejects it");
            }
            attributes.full_policy = Some(policy);
            let when = if policy == "PAGE" { "" } else { ", on a queue that has a MAXMEM" };
            node.mapped(format!("FULLPOL({policy}){when}"));
        }
        for (name, is_for_paging) in [("max-size-messages", false), ("page-limit-messages", true)] {
            let Some(node) = self.at(name) else { continue };
            match (node.number()?, policy == "PAGE") {
                (None, _) => node.usual(),
                (Some(count), pages) if pages == is_for_paging => {
                    attributes.limit_depth(node, count)
                }
                (_, true) => {
                    node.not_needed("Paging goes by bytes, and messages on disk take no memory")
                }
                (_, false) => node.not_needed("The address does not page"),
            }
        }
        Ok(())
    }

    fn life_max(&self, attributes: &mut Attributes) -> anyhow::Result<()> {
        let Some(node) = self.at("max-expiry-delay") else { return Ok(()) };
        let is_overruled = self.at("expiry-delay").map_or(Ok(None), Node::number)?.is_some()
            || self.at("no-expiry").map_or(Ok(false), Node::flag)?;
        match node.number()? {
            None => node.usual(),
            Some(_) if is_overruled => node.not_needed("expiry-delay or no-expiry overrules it"),
            Some(time_ms) => attributes.limit_life(node, time_ms),
        }
        Ok(())
    }

    /// Blank if there is none.
    fn expiry_queue(&self, address: Option<&str>, plan: &mut Plan) -> anyhow::Result<String> {
        let Some(node) = self.at("expiry-address").filter(|node| !node.value.is_empty()) else {
            return Ok(String::new());
        };
        let affix = |name, default| {
            let node = self.at(name).inspect(|node| node.mapped("Part of each EXPIRYQ"));
            node.map_or(Ok(default), Node::text)
        };
        let mut source = node.text()?.to_owned();
        match (address, self.at("auto-create-expiry-resources")) {
            (Some(address), Some(switch)) if switch.flag()? && address != source => {
                switch.mapped("An EXPIRYQ of its own for each queue that the file names");
                let prefix = affix("expiry-queue-prefix", "EXP.")?;
                source = [prefix, affix("expiry-queue-suffix", "")?].join(address);
            }
            (None, Some(switch)) if switch.flag()? => {
                switch.unsupported("Queues that are made on demand share the expiry address");
            }
            _ => {}
        }
        let queue = plan.ensure_queue(&source);
        node.mapped(format!("EXPIRYQ('{queue}')"));
        Ok(queue)
    }

    fn pause(&self) -> anyhow::Result<Option<Pause>> {
        let nodes @ [first, growth, longest] =
            ["redelivery-delay", "redelivery-delay-multiplier", "max-redelivery-delay"]
                .map(|name| self.at(name));
        let Some(first_ms @ 1..) = first.map_or(Ok(None), Node::number)? else { return Ok(None) };
        let longest_ms = longest.map_or(Ok(None), Node::number)?.unwrap_or(0);
        let pause = Pause::new(first_ms, growth.map_or(Ok(1.0), Node::factor)?, longest_ms);
        nodes.into_iter().flatten().for_each(|node| node.mapped(pause.keywords()));
        Ok(Some(pause))
    }

    fn dead_letters(
        &self,
        address: Option<&str>,
        attributes: &mut Attributes,
        plan: &mut Plan,
    ) -> anyhow::Result<()> {
        let attempts = self.at("max-delivery-attempts");
        let threshold = attempts.map_or(Ok(Some(DELIVERY_ATTEMPTS_DEFAULT)), Node::number)?;
        let threshold = threshold.unwrap_or(0);
        let Some(node) = self.at("dead-letter-address").filter(|node| !node.value.is_empty())
        else {
            if let Some(node) = attempts.filter(|_| threshold > 0) {
                node.unsupported("With no dead-letter address it is delivered again, not dropped");
            }
            return Ok(());
        };
        let queue = match (address, self.at("auto-create-dead-letter-resources")) {
            (Some(address), Some(switch)) if switch.flag()? && address != node.text()? => {
                switch.mapped("A BOQNAME of its own for each queue that the file names");
                let prefix = dead_letter_affix(self.at("dead-letter-queue-prefix"), "DLQ.")?;
                let suffix = dead_letter_affix(self.at("dead-letter-queue-suffix"), "")?;
                node.mapped("BOQNAME, and a queue for it");
                plan.ensure_queue(&[prefix, suffix].join(address))
            }
            (None, Some(switch)) if switch.flag()? => {
                switch.unsupported("Queues that are made on demand share the dead-letter address");
                plan.ensure_queue(node.text()?)
            }
            _ => plan.ensure_queue(node.text()?),
        };
        node.mapped(format!("BOQNAME('{queue}')"));
        attempts.inspect(|node| node.mapped(format!("BOTHRESH({threshold})")));
        (attributes.backout_threshold, attributes.backout_queue) = (threshold, queue);
        Ok(())
    }
}

/// For after every queue has had its attributes.
pub fn judge_unused(setting: &Node) {
    if setting.is_judged() {
        return;
    }
    for node in setting.children.iter().filter(|node| TRANSLATED.contains(&&*node.name)) {
        node.not_needed("It changes nothing for any of the queues");
    }
}
