//! Apache Artemis and AMQ Broker 7: broker.xml.

mod addresses;
mod journal;
mod matches;
mod policies;
mod rules;
mod security;

pub use rules::RULES;

use super::listener::{self, Listener};
use super::node::Node;
use super::plan::Plan;

pub fn translate(root: &Node, core: &Node, more_queues: &[String]) -> anyhow::Result<Plan> {
    let mut plan = Plan::default();
    plan.set_name(core.at("name"))?;
    journal::translate(core, &mut plan)?;
    addresses::translate(root, core, more_queues, &mut plan)?;
    let acceptors = core.all_at("acceptors/acceptor").into_iter().map(|acceptor| {
        // Without the parameter, it speaks them all.
        let protocols = acceptor.at("protocols").map_or("AMQP,CORE", |it| &it.value);
        let is_amqp = || protocols.split(',').map(|it| it.trim().eq_ignore_ascii_case("AMQP"));
        let has_amqp = is_amqp().any(|it| it) && !acceptor.value.starts_with("vm:");
        Listener { element: acceptor, url: acceptor, has_amqp, has_others: is_amqp().any(|it| !it) }
    });
    listener::choose(&acceptors.collect::<Vec<_>>(), &mut plan)?;
    Ok(plan)
}
