//! `highbar import`.

mod messages;
mod settings;
