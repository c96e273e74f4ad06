//! What the queue manager does with messages and queues on its own account.

pub mod duplicates;
pub mod dynamic;
pub mod transmission;
mod trigger;

use highbar_runtime::ecb::{Class, EcbLimit};

use crate::system::System;

pub fn start(system: &System) -> Result<(), EcbLimit> {
    system.ecbs.create(Class::Background, "TRIGGER", trigger::serve(system.clone()))?;
    system.ecbs.create(Class::Background, "DYNAMIC", dynamic::serve(system.clone()))
}
