//! Findings on consumers that leave the messages of their groups waiting.

use highbar_broker::system::System;

use super::{Finding, FindingKind, Findings};
use crate::lexer::quote;

pub fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    for conn in system.registry.connections() {
        for handle in conn.handles() {
            let Some(standing) =
                handle.standing().filter(|it| it.waiting_messages() > 0 || it.stalled_s > 0)
            else {
                continue;
            };
            if !standing.blocks_others && u64::from(standing.stalled_s) < stalled_after_s {
                continue;
            }
            let (id, appltag, queue) = (conn.id, &conn.identity.appltag, &handle.queue);
            if system.qmgr.queue_status(queue).is_none_or(|status| status.depth == 0) {
                continue;
            }
            let effect = match standing.blocks_others {
                true => "No more can be passed over, so other groups wait too.",
                false => "No other consumer may have them.",
            };
            // A search does not count what it passes.
            let messages = match standing.waiting_messages() {
                0 => "Some".into(),
                count => format!("{count}"),
            };
            let text = format!(
                "{messages} messages of {queue} wait for connection {id} of {}, which has their groups and \
                 last asked for one {} s ago. {effect}",
                quote(appltag),
                standing.stalled_s,
            );
            let advice = format!(
                "If the application has hung, STOP CONN({id}) passes its groups to other \
                 consumers. If it is only slow, spread the messages over more groups."
            );
            let finding =
                Finding::new(FindingKind::Group, standing.waiting_messages(), text, advice);
            findings.add(Finding {
                queue: Some(queue.clone()),
                appltag: Some(appltag.clone()),
                ..finding
            });
        }
    }
}
