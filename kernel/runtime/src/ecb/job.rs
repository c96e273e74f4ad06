//! An ECB whose result another waits for.

use alloc::rc::Rc;
use core::cell::Cell;
use core::task::{Poll, Waker};

use super::{Class, EcbLimit, Ecbs, WaitList, wait_for};

/// Its work goes on to the end even if this is dropped.
pub struct Job<T>(Rc<(Cell<Option<T>>, WaitList)>);

impl Ecbs {
    pub fn spawn<T: 'static>(
        &self,
        class: Class,
        program: &'static str,
        work: impl Future<Output = T> + 'static,
    ) -> Result<Job<T>, EcbLimit> {
        let outcome = Rc::new((Cell::new(None), WaitList::default()));
        let job = Job(outcome.clone());
        self.create(class, program, async move {
            outcome.0.set(Some(work.await));
            outcome.1.wake_all();
        })?;
        Ok(job)
    }
}

impl<T> Job<T> {
    /// Ready once.
    pub fn poll(&self, waker: &Waker) -> Poll<T> {
        let (result, waiters) = &*self.0;
        result.take().map_or_else(|| waiters.wait(waker), Poll::Ready)
    }

    pub async fn join(self) -> T {
        wait_for(|waker| self.poll(waker)).await
    }
}
