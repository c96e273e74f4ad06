//! Apache ActiveMQ Classic and AMQ 6: activemq.xml.

mod destinations;
mod kahadb;
mod rules;
mod security;

pub use rules::RULES;

use super::listener::{self, Listener};
use super::node::Node;
use super::plan::Plan;

pub fn translate(root: &Node, broker: &Node, more_queues: &[String]) -> anyhow::Result<Plan> {
    let mut plan = Plan::default();
    plan.set_name(broker.at("brokerName"))?;
    kahadb::translate(broker, &mut plan)?;
    let queues = destinations::translate(broker, more_queues, &mut plan)?;
    security::translate(broker, &queues, &mut plan)?;
    let connectors = broker.all_at("transportConnectors/transportConnector").into_iter();
    let connectors = connectors.filter_map(|element| {
        let url = element.at("uri")?;
        let has_others = !url.value.starts_with("amqp");
        let has_amqp = !has_others || url.value.starts_with("auto");
        Some(Listener { element, url, has_amqp, has_others })
    });
    listener::choose(&connectors.collect::<Vec<_>>(), &mut plan)?;
    for import in root.all_at("import/resource") {
        match import.value.contains("jetty") {
            true => import.mapped("--http serves Highbar's own web console"),
            false => import.unsupported("That file is not read; carry over what it says by hand"),
        }
    }
    Ok(plan)
}
