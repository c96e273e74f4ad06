//! The console's files, which are part of the binary.

use super::response::Response;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("console/", $name)))),*]
    };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "index.html", "icon.svg", "style.css",
    "actions.js", "api.js", "app.js", "chart.js", "dom.js", "format.js", "parts.js", "state.js",
    "table.js",
    "pages/channels.js", "pages/connections.js", "pages/doctor.js", "pages/messages.js",
    "pages/overview.js", "pages/prompt.js", "pages/queue.js", "pages/queues.js",
    "pages/replication.js", "pages/sign-in.js",
];

pub fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(Response::whole(content_type, *text))
}
