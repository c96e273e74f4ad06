//! Decides what a new link is joined to, or why it is refused.

use alloc::boxed::Box;
use core::task::{Poll, ready};

use highbar_amqp::extension::ADMIN_ADDRESS;
use highbar_amqp::{
    Attach, Coordinator, Encode, Map, Reader, ReceiverSettleMode, Role, SenderSettleMode, Source,
    Symbol, Symbols, Target, TargetKind, Value, condition, extension,
};
use highbar_broker::services::dynamic::DEFAULT_MODEL;
use highbar_broker::services::transmission::Introduction;
use highbar_broker::session::{
    Action, Getter, Made, Outlet, Quoted, Receiver, Refusal, Session, no_topics,
};
use highbar_queues::OpenOptions;
use zerocopy::{FromBytes, IntoBytes};

use super::backup::{BACKUP_ADDRESS, Backup};
use super::consumer::{Consumer, Origin};
use super::context::Context;
use super::extensions;
use super::limits::REQUEST_BYTES_MAX;
use super::link_group::{Link, LinkGroup};
use super::producer::{Producer, Sink};
use super::settle::{action_of, outcome_of};

/// What our `open` offers.
pub const CAPABILITIES: &[&str] =
    &["ANONYMOUS-RELAY", "DELAYED_DELIVERY", extension::DUPLICATE_DETECTION, extension::CHANNELS];
const OUTCOMES: &[&str] =
    &["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
const TRANSACTION_CAPABILITIES: &[&str] =
    &["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];

impl LinkGroup {
    /// After `Pending`, the same frame must be offered again.
    pub fn on_attach(
        &mut self,
        attach: &Attach<'_>,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        // A permanent queue made for a link that is then refused would be left behind.
        let is_free = attach.handle <= self.handle_max && !self.links.contains_key(&attach.handle);
        let made = if is_free { ready!(dynamic_queue(attach, context)) } else { None };
        let may_be_channel = is_free && made.is_none() && attach.role == Role::Sender;
        let receiver =
            if may_be_channel { ready!(introduced(attach, &context.session)) } else { None };
        Poll::Ready(self.attach(attach, made, receiver, context))
    }

    fn attach(
        &mut self,
        attach: &Attach<'_>,
        made: Made,
        receiver: Option<Result<Box<Receiver>, Refusal>>,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let new_name = made.as_ref().and_then(|made| Some(made.as_ref().ok()?.0.clone()));
        let handle = attach.handle;
        if handle > self.handle_max {
            let most = self.handle_max;
            let cause = format_args!("handle {handle} is over the session's handle-max of {most}");
            return Err(Refusal::new(condition::FRAMING_ERROR, cause));
        }
        if self.links.contains_key(&handle) {
            let cause = format_args!("a link already has handle {handle}");
            return Err(Refusal::new(condition::HANDLE_IN_USE, cause));
        }
        let position = receiver.iter().flatten().next().map(|it| {
            let position = (Symbol(extension::POSITION), Value::Binary(it.found.as_bytes()));
            [position, (Symbol(extension::QUEUE_MANAGER_ID), Value::Ulong(it.own_id))].to_bytes()
        });
        let link = match attach.role {
            _ if context.session.shares.links.room() == 0 => {
                Err(Refusal::too_many("links", &context.session.shares.links))
            }
            Role::Sender => match receiver {
                Some(receiver) => receiver.map(|it| Producer::of_channel(it, attach, context)),
                None => producer(attach, made, context),
            }
            .map(Link::Producer),
            Role::Receiver => consumer(attach, made, context).map(Link::Consumer),
        };
        let answer = Attach {
            properties: position.as_ref().and_then(|it| Reader::new(it).read().ok()),
            ..answer(attach, link.as_ref().ok(), new_name.as_deref(), context)
        };
        if !context.output.frame_if_it_fits(self.window.channel, &answer) {
            let cause = "the link's name and addresses do not fit the client's max-frame-size";
            return Err(Refusal::new(condition::FRAME_SIZE_TOO_SMALL, cause));
        }
        context.session.shares.links.add(1);
        match link {
            Ok(mut link) => {
                if let Link::Producer(producer) = &mut link {
                    producer.renew_credit(&self.window, context);
                }
                self.links.insert(handle, link);
            }
            Err(refusal) => self.detach_with(handle, refusal, context),
        }
        Ok(())
    }
}

/// Our end states only what is really in force, and is null if the link is refused.
fn answer<'a>(
    attach: &Attach<'a>,
    link: Option<&Link>,
    new_name: Option<&'a str>,
    context: &Context,
) -> Attach<'a> {
    let Attach { name, handle, snd_settle_mode, rcv_settle_mode, source, target, .. } = *attach;
    let queue = |asked: Symbols<'_>| {
        let offered = ["queue", "temporary-queue"].into_iter().find(|it| asked.contains(it));
        offered.map_or(Symbols::Slice(&[]), Symbols::One)
    };
    let is_receiver = attach.role == Role::Receiver;
    let name_for = |role| new_name.filter(|_| attach.role == role);
    let mut answer = Attach { name, handle, snd_settle_mode, rcv_settle_mode, ..Attach::default() };
    answer.source = source.map(|asked| Source {
        address: name_for(Role::Receiver).or(asked.address),
        dynamic: asked.dynamic && name_for(Role::Receiver).is_some(),
        filter: asked.filter.filter(|_| is_receiver),
        distribution_mode: asked.distribution_mode,
        default_outcome: asked.default_outcome.map(|outcome| outcome_of(action_of(outcome))),
        outcomes: if is_receiver { Symbols::Slice(OUTCOMES) } else { asked.outcomes },
        capabilities: queue(asked.capabilities),
        ..Source::default()
    });
    answer.target = target.map(|asked| match asked {
        TargetKind::Node(Target { address, dynamic, capabilities, .. }) => {
            TargetKind::Node(Target {
                address: name_for(Role::Sender).or(address),
                dynamic: dynamic && name_for(Role::Sender).is_some(),
                capabilities: queue(capabilities),
                ..Target::default()
            })
        }
        TargetKind::Coordinator(_) => TargetKind::Coordinator(Coordinator {
            capabilities: Symbols::Slice(TRANSACTION_CAPABILITIES),
        }),
    });
    match (attach.role, link) {
        (Role::Receiver, _) => {
            answer.initial_delivery_count = Some(0);
            answer.source = link.and(answer.source);
        }
        (Role::Sender, Some(Link::Producer(producer))) => {
            // An outcome is final once it is sent, and some clients wait for ever to see it settled.
            (answer.role, answer.rcv_settle_mode) = (Role::Receiver, ReceiverSettleMode::First);
            answer.max_message_size = match producer.sink {
                Sink::Queue(_) => context.system.qmgr.message_bytes_max().into(),
                Sink::Admin | Sink::Coordinator => REQUEST_BYTES_MAX as u64,
            };
        }
        (Role::Sender, _) => (answer.role, answer.target) = (Role::Receiver, None),
    }
    answer
}

/// A link asks for a dynamic queue with the `dynamic` flag, or by naming a model queue or a queue
/// that is made on demand.
fn dynamic_queue(attach: &Attach<'_>, context: &mut Context) -> Poll<Made> {
    let (name, options) = match (attach.role, attach.source, attach.target) {
        (Role::Sender, _, Some(TargetKind::Node(it))) => (target_address(&it), OpenOptions::OUTPUT),
        (Role::Receiver, Some(it), _)
            if extensions::search_of(it.filter, &context.session.shares).is_ok() =>
        {
            match it.distribution_mode {
                Some(Symbol("copy")) => (source_address(&it), OpenOptions::BROWSE),
                None | Some(Symbol("move")) => {
                    (source_address(&it), extensions::input_options(attach))
                }
                Some(_) => return Poll::Ready(None),
            }
        }
        _ => return Poll::Ready(None),
    };
    let name = name.and_then(|name| match (name, attach.role) {
        (Some(name), Role::Receiver) => Ok(Some(extensions::split_priority(name, attach)?.0)),
        _ => Ok(name),
    });
    match name {
        Ok(Some(name)) => {
            context.session.make_for_link(name, extensions::dynamic_name(attach), options)
        }
        _ => Poll::Ready(None),
    }
}

fn producer(
    attach: &Attach<'_>,
    made: Made,
    context: &mut Context,
) -> Result<Box<Producer>, Refusal> {
    let no_target = || Refusal::new(condition::NOT_FOUND, "a sender must have a target");
    let sink = match attach.target.ok_or_else(no_target)? {
        TargetKind::Coordinator(_) => Sink::Coordinator,
        TargetKind::Node(target) => match target_address(&target)? {
            Some(ADMIN_ADDRESS) => {
                claim(&mut context.commands.has_sender, "sender").map(|()| Sink::Admin)?
            }
            name => Sink::Queue(Outlet::open(name.unwrap_or(""), made, &context.session)?),
        },
    };
    Ok(Box::new(Producer::new(sink, attach)))
}

fn consumer(
    attach: &Attach<'_>,
    made: Made,
    context: &mut Context,
) -> Result<Box<Consumer>, Refusal> {
    let source = attach.source.unwrap_or_default();
    let unnamed = || Refusal::new(condition::NOT_FOUND, "a receiver's source must name a queue");
    let name = source_address(&source)?.ok_or_else(unnamed)?;
    let (name, priority) = extensions::split_priority(name, attach)?;
    let search = extensions::search_of(source.filter, &context.session.shares)?;
    let default_action = source.default_outcome.map_or(Action::BackOut, action_of);
    let default_action =
        Some(default_action).filter(|_| attach.snd_settle_mode != SenderSettleMode::Settled);
    let session = &context.session;
    let open =
        |options| Getter::open((name, options, made), search, default_action, priority, session);
    let origin = match (name, source.distribution_mode) {
        (ADMIN_ADDRESS, _) => {
            claim(&mut context.commands.has_receiver, "receiver").map(|()| Origin::Admin)?
        }
        (BACKUP_ADDRESS, _) => Origin::Backup(Backup::start(&context.system, session.caller())?),
        (_, None | Some(Symbol("move"))) => Origin::Queue(open(extensions::input_options(attach))?),
        (_, Some(Symbol("copy"))) => Origin::Queue(open(OpenOptions::BROWSE)?),
        (_, Some(Symbol(other))) => {
            return Err(Refusal::not_offered("distribution modes other than move and copy")
                .and(Quoted(other)));
        }
    };
    Ok(Box::new(Consumer::new(origin, attach)))
}

/// `None` if the link is not a sender channel's.
fn introduced(
    attach: &Attach<'_>,
    session: &Session,
) -> Poll<Option<Result<Box<Receiver>, Refusal>>> {
    let introduction = match extension::find(attach.properties, extension::INTRODUCTION) {
        Some(Value::Binary(bytes)) => Introduction::read_from_bytes(bytes).ok(),
        Some(_) => None,
        None => return Poll::Ready(None),
    };
    let cause = format_args!("{} must be 16 bytes", extension::INTRODUCTION);
    let introduction = introduction.ok_or_else(|| Refusal::new(condition::INVALID_FIELD, cause))?;
    Receiver::new(introduction, session).map(Some)
}

fn source_address<'a>(it: &Source<'a>) -> Result<Option<&'a str>, Refusal> {
    address(it.address, it.dynamic.then_some(it.dynamic_node_properties), it.capabilities)
}

fn target_address<'a>(it: &Target<'a>) -> Result<Option<&'a str>, Refusal> {
    address(it.address, it.dynamic.then_some(it.dynamic_node_properties), it.capabilities)
}

/// `dynamic` holds the node properties of a terminus that has that flag.
fn address<'a>(
    address: Option<&'a str>,
    dynamic: Option<Option<Map<'_>>>,
    capabilities: Symbols<'_>,
) -> Result<Option<&'a str>, Refusal> {
    let is_topic =
        ["topic", "temporary-topic", "shared"].iter().any(|it| capabilities.contains(it));
    match dynamic {
        _ if is_topic => Err(no_topics()),
        Some(properties) => {
            check_node_properties(properties.unwrap_or_default()).map(|()| Some(DEFAULT_MODEL))
        }
        None => Ok(address.filter(|address| !address.is_empty())),
    }
}

/// A queue that went sooner than its creator had asked would take messages with it.
fn check_node_properties(properties: Map<'_>) -> Result<(), Refusal> {
    const DELETE_ON_CLOSE: [Value<'_>; 2] =
        [Value::Ulong(0x2b), Value::Symbol("amqp:delete-on-close:list")];
    for (key, value) in properties.map_while(Result::ok) {
        let Value::Symbol(key @ ("lifetime-policy" | "supported-dist-modes")) = key else {
            continue;
        };
        match (key, value) {
            (_, Value::Null) | ("supported-dist-modes", Value::Symbol(_) | Value::Array(_)) => {}
            ("lifetime-policy", Value::Described(policy)) => {
                if !policy.descriptor().is_ok_and(|it| DELETE_ON_CLOSE.contains(&it)) {
                    let what = "lifetime policies other than delete-on-close";
                    return Err(Refusal::not_offered(what));
                }
            }
            _ => {
                let cause = format_args!("the node property {key} has the wrong type");
                return Err(Refusal::new(condition::INVALID_FIELD, cause));
            }
        }
    }
    Ok(())
}

fn claim(taken: &mut bool, role: &str) -> Result<(), Refusal> {
    if core::mem::replace(taken, true) {
        let cause = format_args!("the connection already has a {role} on {ADMIN_ADDRESS}");
        return Err(Refusal::new(condition::RESOURCE_LOCKED, cause));
    }
    Ok(())
}
