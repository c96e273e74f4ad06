//! For each parser, a check that must hold of any bytes, and some valid inputs to start from.

mod amqp;
mod http;
mod stored;
mod text;

pub struct Target {
    pub name: &'static str,
    /// Panics if a promise is broken. Returns whether the input was taken as valid.
    pub check: fn(&[u8]) -> bool,
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const AMQP_CODEC: Target =
    Target { name: "amqp_codec", check: amqp::codec, samples: amqp::frames };
pub const AMQP_CONNECTION: Target =
    Target { name: "amqp_connection", check: amqp::connection, samples: amqp::conversations };
pub const MQSC: Target = Target { name: "mqsc", check: text::mqsc, samples: text::scripts };
pub const CTKA: Target = Target { name: "ctka", check: text::ctka, samples: text::settings };
pub const SELECTOR: Target =
    Target { name: "selector", check: text::selector, samples: text::selectors };
pub const VOLUME: Target = Target { name: "volume", check: stored::volume, samples: stored::edits };
pub const BACKUP: Target =
    Target { name: "backup", check: stored::backup, samples: stored::streams };
pub const HTTP_REQUEST: Target =
    Target { name: "http_request", check: http::request, samples: http::requests };
pub const PREVIEW: Target =
    Target { name: "preview", check: http::preview, samples: http::messages };

pub const ALL: [Target; 9] =
    [AMQP_CODEC, AMQP_CONNECTION, MQSC, CTKA, SELECTOR, VOLUME, BACKUP, HTTP_REQUEST, PREVIEW];
