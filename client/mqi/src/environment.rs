//! The program's environment, where an empty variable counts as unset.

use std::env;

pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}
