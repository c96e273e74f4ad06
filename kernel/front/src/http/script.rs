//! `/api/mqsc`: runs a script for a caller.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_admin::Reply;
use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_runtime::ecb::defer;
use serde::{Deserialize, Serialize};

use super::limits::REPLIES_BYTES_MAX;
use super::response::to_json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    script: String,
    /// Whether each reply should also come laid out, as `highbar mqsc` would show it.
    #[serde(default)]
    text: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    /// Without any password.
    command: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Vec<String>>,
    #[serde(flatten)]
    reply: &'a Reply,
}

/// Returns a JSON array with an answer for each command.
pub async fn run(system: &System, caller: &Caller, asked: Parameters) -> String {
    let mut json = String::from("[");
    for statement in highbar_admin::split(&asked.script) {
        let Some(checked) = highbar_admin::check(&statement) else { break };
        let is_full = json.len() > REPLIES_BYTES_MAX;
        let reply = if is_full {
            let text = "The replies are too long for one request. This command has not run, and \
                        nor has any after it.";
            Reply::refusal(text)
        } else if checked.is_ok() {
            highbar_admin::execute_for(system, caller, statement.text()).await
        } else {
            checked
        };
        let hidden = highbar_admin::without_secrets(statement.text());
        let command = hidden.as_deref().unwrap_or(statement.text());
        let text = asked.text.then(|| highbar_admin::mqsc_lines(&reply));
        let comma = if json.len() > 1 { "," } else { "" };
        json.extend([comma, &to_json(&Answer { command, text, reply: &reply })]);
        if is_full {
            break;
        }
        defer().await;
    }
    json + "]"
}
