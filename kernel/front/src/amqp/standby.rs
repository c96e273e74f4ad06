//! What clients are told of replication: where else to go, and that a standby is not for them.

use alloc::vec::Vec;

use highbar_amqp::{Compound, Encode, Open, Symbol, Value, condition, extension};
use highbar_broker::replica::{DrRole, HaRole};
use highbar_broker::session::{COMMANDS_ONLY_KEY, Code, Refusal};
use highbar_hal::Endpoint;

use super::context::Context;

/// Our `open` is shorter than this without the partner's host.
const OPEN_BYTES_MAX: usize = 384;

impl Context {
    /// Turning an application away at once sends it on down its list of addresses.
    pub fn standby_notice(&self, open: &Open<'_>) -> Option<Refusal> {
        let (system, applicant) = (&self.system, &self.session.applicant);
        let is_tool = [extension::ADMIN, COMMANDS_ONLY_KEY]
            .map(|key| extension::is_set(open.properties, key));
        if system.replica.is_serving() || is_tool.contains(&true) {
            return None;
        }
        let status = system.replica.status();
        let channel = super::identity::channel_of(open).unwrap_or_default();
        let may_know = matches!(system.security.judge(applicant, channel), Some(Ok(_)));
        let active = status.ha.filter(|ha| may_know && ha.partner_role == Some(HaRole::Active));
        let detail = match (status.dr, active.and_then(|ha| ha.partner_address)) {
            (Some(dr), _) if dr.role == DrRole::Secondary => "a DR secondary".into(),
            (_, Some(address)) => format!("a standby, and the active is at {address}"),
            _ => "a standby".into(),
        };
        let cause = format_args!("this queue manager is {detail}");
        Some(Refusal::coded(condition::CONNECTION_FORCED, Code::STANDBY_Q_MGR, cause))
    }

    /// The value of the property `failover-server-list`. By default Qpid JMS forgets every other
    /// address for these, so there is none with DR, whose site would be among the forgotten.
    pub fn failover_servers(&self) -> Option<Vec<u8>> {
        let status = self.system.replica.status();
        let Endpoint { host, port } = status.ha.filter(|_| status.dr.is_none())?.partner_address?;
        if OPEN_BYTES_MAX + host.len() > self.output.frame_bytes_max {
            return None;
        }
        let mut bytes = Vec::new();
        let list = Compound::list(&mut bytes);
        let host = (Symbol(extension::NETWORK_HOST), Value::String(&host));
        [host, (Symbol(extension::PORT), Value::Int(port.into()))].encode(&mut bytes);
        list.end(&mut bytes, 1);
        Some(bytes)
    }
}
