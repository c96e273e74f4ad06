//! Letting one ECB at a time through.

use alloc::rc::Rc;
use core::cell::Cell;

use highbar_runtime::ecb::WaitList;

#[derive(Default)]
pub struct Turnstile {
    taken: Cell<bool>,
    waiting: WaitList,
}

/// Held from reading a definition until its replacement is flushed, so that no change is lost.
pub struct AdminTurn(Rc<Turnstile>);

impl Turnstile {
    pub async fn pass(self: &Rc<Self>) -> AdminTurn {
        self.waiting.until(|| self.try_pass()).await
    }

    pub fn try_pass(self: &Rc<Self>) -> Option<AdminTurn> {
        (!self.taken.replace(true)).then(|| AdminTurn(self.clone()))
    }
}

impl Drop for AdminTurn {
    fn drop(&mut self) {
        self.0.taken.set(false);
        self.0.waiting.wake_all();
    }
}
