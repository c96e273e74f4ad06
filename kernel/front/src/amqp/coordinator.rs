//! The transaction coordinator: declares and discharges, as begins and ends for the session.

use alloc::vec::Vec;

use highbar_amqp::{Sections, TransactionRequest, Value};
use highbar_broker::session::Refusal;

use super::context::{Context, Discharge};
use super::receipt::{Answer, Receipt};
use super::replies::Verdict;

fn owner(channel: u16, handle: u32) -> u64 {
    u64::from(channel) << 32 | u64::from(handle)
}

/// Rolls back whatever a coordinator link that has ended left open.
pub fn orphan(channel: u16, handle: u32, context: &mut Context) {
    let discharge = |id| Discharge { id, commits: false, receipt: None, settlements: Vec::new() };
    let open = context.session.transactions.begun_by(owner(channel, handle));
    context.discharges.extend(open.map(discharge));
}

/// A discharge is answered when the connection has carried it out.
pub fn on_request(message: &[u8], receipt: Receipt, context: &mut Context) -> Answer {
    match Sections::new(message).value().map_err(Refusal::malformed_message)? {
        TransactionRequest::Declare(declare) if declare.global_id != Value::Null => {
            Err(Refusal::not_offered("distributed (XA) transactions"))
        }
        TransactionRequest::Declare(_) => {
            let id = context.session.begin(owner(receipt.channel, receipt.terms.handle))?;
            Ok(Some(Verdict::Declared(id)))
        }
        TransactionRequest::Discharge(request) => {
            context.discharges.push(Discharge {
                id: context.session.transactions.find(request.txn_id)?,
                commits: !request.fail,
                receipt: Some(receipt),
                settlements: Vec::new(),
            });
            Ok(None)
        }
    }
}
