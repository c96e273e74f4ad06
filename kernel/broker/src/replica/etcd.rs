//! The witness: one key of an etcd cluster, read and swapped through its JSON gateway.

mod http;

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use highbar_hal::Endpoint;
use highbar_runtime::ecb::{Duration, Ecbs, millis};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const CAUSE_CHARACTERS_MAX: usize = 200;

/// Volumes are named by their IDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    pub epoch: u64,
    pub primary: u64,
    pub in_sync: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub roles: Option<Roles>,
    /// That of the key's last change, or 0 if there is no key.
    pub revision: u64,
}

/// IDs are strings, as many tools round a JSON number of 64 bits.
#[derive(Serialize, Deserialize)]
struct Stored {
    epoch: u64,
    primary: String,
    in_sync: Option<String>,
}

impl Roles {
    fn from_json(json: &[u8]) -> Option<Self> {
        let Stored { epoch, primary, in_sync } = serde_json::from_slice(json).ok()?;
        let id = |text: String| u64::from_str_radix(&text, 16);
        Some(Self { epoch, primary: id(primary).ok()?, in_sync: in_sync.map(id).transpose().ok()? })
    }

    fn to_json(self) -> String {
        let (Self { epoch, primary, in_sync }, id) = (self, |id| format!("{id:016x}"));
        let stored = Stored { epoch, primary: id(primary), in_sync: in_sync.map(id) };
        serde_json::to_string(&stored).expect("there are no maps to have odd keys")
    }
}

/// Why a member's answer was of no use.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("no answer in {0} ms")]
    Late(u64),
    #[error(transparent)]
    Http(#[from] http::HttpError),
    #[error("the reply is not from the v3 gateway of etcd 3.4 or later")]
    NotEtcd,
    #[error("HTTP status {0}: {cause}", cause = Self::NotEtcd)]
    Status(u16),
    #[error("{0}")]
    Refused(String),
    #[error("the key holds something other than the roles of a pair")]
    ForeignKey,
}

/// Each member that was asked, and what came of it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Unanswered(Vec<(Endpoint, Cause)>);

impl fmt::Display for Unanswered {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(member, cause)| format!("etcd at {member}: {cause}"));
        let all = each.collect::<Vec<_>>().join("; ");
        out.write_str(if all.is_empty() { "no etcd member is named" } else { &all })
    }
}

pub struct Etcd {
    ecbs: Ecbs,
    members: Vec<Endpoint>,
    /// The member to ask: the same one until it fails.
    current: Cell<usize>,
    key_base64: String,
    patience: Duration,
}

impl Etcd {
    /// Each request to a member may take `patience`.
    pub fn new(ecbs: &Ecbs, members: Vec<Endpoint>, key: String, patience: Duration) -> Self {
        let key_base64 = BASE64.encode(key);
        Self { ecbs: ecbs.clone(), members, current: Cell::new(0), key_base64, patience }
    }

    /// Linearizable. Tries each member once.
    pub async fn read(&self) -> Result<Seen, Unanswered> {
        let (request, mut causes) = (json!({"key": self.key_base64}), Vec::new());
        for _ in &self.members {
            match self.ask("/v3/kv/range", &request, |reply| seen(&reply)).await {
                Ok(seen) => return Ok(seen),
                Err(Unanswered(cause)) => causes.extend(cause),
            }
        }
        Err(Unanswered(causes))
    }

    /// Writes `roles` if the key is still at `revision`, and otherwise gives what is there. After
    /// an outer error the write may have been made, or may yet be.
    pub async fn swap(
        &self,
        revision: u64,
        roles: Roles,
    ) -> Result<Result<Seen, Seen>, Unanswered> {
        let (key, value) = (&self.key_base64, BASE64.encode(roles.to_json()));
        let seen = format!("{revision}");
        let request = json!({
            "compare": [{"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": seen}],
            "success": [{"request_put": {"key": key, "value": value}}],
            "failure": [{"request_range": {"key": key}}],
        });
        self.ask("/v3/kv/txn", &request, |reply| swapped(&reply, roles)).await
    }

    async fn ask<T>(
        &self,
        path: &str,
        request: &Value,
        interpret: impl FnOnce(Value) -> Result<T, Cause>,
    ) -> Result<T, Unanswered> {
        let index = self.current.get();
        let member = self.members.get(index).ok_or_else(Unanswered::default)?;
        let exchange = http::post(&self.ecbs, member, path, request);
        let response = self.ecbs.within(self.patience, exchange).await;
        let response = response.ok_or(Cause::Late(millis(self.patience)));
        response.and_then(|response| reply(response?)).and_then(interpret).map_err(|cause| {
            self.current.set((index + 1) % self.members.len());
            Unanswered(Vec::from([(member.clone(), cause)]))
        })
    }
}

/// To either request. The gateway leaves out what is empty or false, and quotes its numbers.
fn reply(response: http::Response) -> Result<Value, Cause> {
    let reply: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    match (response.status, reply["message"].as_str().unwrap_or_default()) {
        // Without the header, any web server's `{}` would pass for a key that is absent.
        (200, _) => revision(&reply["header"]["revision"]).map(|_| reply),
        (status, "") => Err(Cause::Status(status)),
        (_, message) => {
            let shown = message.chars().filter(|character| !character.is_control());
            Err(Cause::Refused(shown.take(CAUSE_CHARACTERS_MAX).collect()))
        }
    }
}

fn revision(number: &Value) -> Result<u64, Cause> {
    number.as_str().and_then(|digits| digits.parse().ok()).ok_or(Cause::NotEtcd)
}

fn seen(range: &Value) -> Result<Seen, Cause> {
    if range.get("kvs").is_none_or(|entries| *entries == json!([])) {
        return Ok(Seen { roles: None, revision: 0 });
    }
    let entry = &range["kvs"][0];
    let revision = revision(&entry["mod_revision"])?;
    let json = entry["value"].as_str().and_then(|value| BASE64.decode(value).ok());
    let roles = json.and_then(|json| Roles::from_json(&json)).ok_or(Cause::ForeignKey)?;
    Ok(Seen { roles: Some(roles), revision })
}

fn swapped(reply: &Value, roles: Roles) -> Result<Result<Seen, Seen>, Cause> {
    if reply["succeeded"] == true {
        let revision = revision(&reply["header"]["revision"])?;
        return Ok(Ok(Seen { roles: Some(roles), revision }));
    }
    let range = reply.pointer("/responses/0/response_range").filter(|range| range.is_object());
    seen(range.ok_or(Cause::NotEtcd)?).map(Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, body: &str) -> Result<Seen, Cause> {
        reply(http::Response { status, body: body.into() }).and_then(|reply| seen(&reply))
    }

    #[test]
    fn roles_are_stored_readably() {
        let roles = Roles { epoch: 3, primary: u64::MAX, in_sync: Some(0xab) };
        let json = r#"{"epoch":3,"primary":"ffffffffffffffff","in_sync":"00000000000000ab"}"#;
        assert_eq!(roles.to_json(), json);
        for roles in [roles, Roles { in_sync: None, ..roles }] {
            assert_eq!(Roles::from_json(roles.to_json().as_bytes()), Some(roles));
        }
    }

    #[test]
    fn only_etcd_can_say_that_the_key_is_absent() {
        let absent = read(200, r#"{"header":{"revision":"1"}}"#);
        assert_eq!(absent, Ok(Seen { roles: None, revision: 0 }));
        for body in ["{}", "", "<html>", r#"{"header":{"revision":"1"},"kvs":7}"#] {
            assert_eq!(read(200, body), Err(Cause::NotEtcd));
        }
        let foreign = r#"{"header":{"revision":"2"},"kvs":[{"mod_revision":"2","value":"eA=="}]}"#;
        assert_eq!(read(200, foreign), Err(Cause::ForeignKey));
        assert_eq!(
            read(503, r#"{"message":"no\n leader"}"#),
            Err(Cause::Refused("no leader".into()))
        );
    }
}
