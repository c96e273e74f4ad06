//! `highbar import`.

mod authority;
mod messages;
mod settings;
