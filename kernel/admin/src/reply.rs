//! What a command answers. It is data; each front end chooses a layout for it.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{self, Display};

use highbar_hal::console::MessageId;
use serde::{Deserialize, Serialize};

/// The message numbers that several places use. Any that starts with AMQ means what it means in MQ.
pub mod id {
    use super::MessageId;

    pub const NOT_EMPTY: MessageId = id!("AMQ8143E");
    pub const IN_USE: MessageId = id!("AMQ8148E");
    pub const ALREADY_EXISTS: MessageId = id!("AMQ8150E");
    pub const WRONG_TYPE: MessageId = id!("AMQ8151E");
    pub const REFUSED: MessageId = id!("MQSC9003E");
    pub const NO_MATCH: MessageId = id!("MQSC9004I");
    pub const START_UP_FAILURE: MessageId = id!("MQSC9008W");
    pub const MOVED: MessageId = id!("MQSC9009I");
    pub const CYCLED: MessageId = id!("CYCL9001I");
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Ok,
    Failed,
    SyntaxError,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub outcome: Outcome,
    pub messages: Vec<Message>,
    /// The MQ reason code of a failure, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<u32>,
    /// Where a syntax error is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    pub objects: Vec<Object>,
    /// Help, or a dump.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
    /// The command that gives the rest of a reply that reached its limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

impl Reply {
    pub fn done(id: MessageId, text: impl Display) -> Self {
        Self { messages: [Message::new(id, text)].into(), ..Self::default() }
    }

    pub fn failed(id: MessageId, text: impl Display) -> Self {
        Self { outcome: Outcome::Failed, ..Self::done(id, text) }
    }

    /// A failure that has no number of its own.
    pub fn refusal(text: impl Display) -> Self {
        Self::failed(id::REFUSED, text)
    }

    pub fn syntax_error(position: Position, text: impl Display) -> Self {
        let reply = Self::done(id!("AMQ8405E"), text);
        Self { outcome: Outcome::SyntaxError, position: Some(position), ..reply }
    }

    pub fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key of a reply is a string")
    }

    pub fn from_json(json: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(json)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub text: String,
}

impl Message {
    pub fn new(id: MessageId, text: impl Display) -> Self {
        Self { id, text: text.to_string() }
    }
}

/// Counted from 1, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// What a display shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Queue,
    QueueStatus,
    GetDiagnostics,
    Process,
    QueueManager,
    QueueManagerStatus,
    HaStatus,
    DrStatus,
    Usage,
    Keypoint,
    SystemState,
    Connection,
    QueueHandle,
    ChannelStatus,
    Holding,
    Finding,
    Wait,
    User,
    Channel,
    Authority,
    ChannelRule,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Datum {
    /// Shown as `SHARE` or `NOSHARE`.
    Flag(bool),
    Number(i64),
    Text(String),
}

impl Display for Datum {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(set) => out.pad(yes_or_no(*set)),
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => out.pad(text),
        }
    }
}

pub(super) fn yes_or_no(yes: bool) -> &'static str {
    if yes { "YES" } else { "NO" }
}

/// Keywords and values in the order of display. In JSON it is an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(#[serde(with = "tuple_vec_map")] pub Vec<(String, Datum)>);

impl Object {
    pub fn get(&self, keyword: &str) -> Option<&Datum> {
        self.0.iter().find(|(name, _)| name == keyword).map(|(_, datum)| datum)
    }
}

/// The count that ends a script, in the words that scripts written for runmqsc look for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub read: u64,
    pub syntax_errors: u64,
    pub failures: u64,
}

impl Summary {
    pub fn count(&mut self, outcome: Outcome) {
        self.read += 1;
        self.syntax_errors += u64::from(outcome == Outcome::SyntaxError);
        self.failures += u64::from(outcome == Outcome::Failed);
    }

    pub fn all_succeeded(&self) -> bool {
        self.syntax_errors == 0 && self.failures == 0
    }

    pub fn lines(&self) -> [String; 3] {
        let counted = |count: u64, one: &str, many: &str| match count {
            0 => format!("No {many}"),
            1 => format!("One {one}"),
            _ => format!("{count} {many}"),
        };
        [
            counted(self.read, "MQSC command read.", "MQSC commands read."),
            counted(self.syntax_errors, "command has", "commands have") + " a syntax error.",
            if self.failures == 0 {
                "All valid MQSC commands were processed.".into()
            } else {
                counted(self.failures, "valid MQSC command", "valid MQSC commands")
                    + " could not be processed."
            },
        ]
    }
}
