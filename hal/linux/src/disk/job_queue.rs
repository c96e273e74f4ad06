//! A first-in, first-out queue of jobs that wakes a worker only if one is asleep.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

pub struct JobQueue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    jobs: VecDeque<T>,
    sleepers: usize,
    pollers: usize,
    closed: bool,
}

impl<T> Default for JobQueue<T> {
    fn default() -> Self {
        let state = State { jobs: VecDeque::new(), sleepers: 0, pollers: 0, closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> JobQueue<T> {
    pub fn push(&self, job: T) {
        let mut state = lock(&self.state);
        // The pollers take the first jobs. Each other has woken a sleeper, or found none to wake.
        let unclaimed = state.jobs.len().checked_sub(state.pollers);
        let wake = unclaimed.is_some_and(|jobs| state.sleepers > jobs);
        state.jobs.push_back(job);
        drop(state);
        if wake {
            self.changed.notify_one();
        }
    }

    /// Lets the job that was pushed last go first, unless it has started.
    pub fn promote_last(&self, is_wanted: impl FnOnce(&T) -> bool) {
        let jobs = &mut lock(&self.state).jobs;
        if jobs.back().is_some_and(is_wanted) {
            jobs.rotate_right(1);
        }
    }

    /// Waits for a job, at first without sleeping. `None` means that the queue is closed.
    pub fn pop(&self, poll_for: Duration) -> Option<T> {
        let (mut state, began) = (lock(&self.state), Instant::now());
        state.pollers += 1;
        while state.jobs.is_empty() && began.elapsed() < poll_for {
            drop(state);
            std::thread::yield_now();
            state = lock(&self.state);
        }
        state.pollers -= 1;
        while state.jobs.is_empty() && !state.closed {
            state.sleepers += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        state.jobs.pop_front()
    }

    /// Takes the next job if there is one and `joins` accepts it.
    pub fn pop_if(&self, joins: impl FnOnce(&mut T) -> bool) -> Option<T> {
        lock(&self.state).jobs.pop_front_if(joins)
    }

    /// Jobs that have not started never will.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.jobs.clear();
        state.closed = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn a_second_job_wakes_a_sleeper_while_the_poller_has_the_first() {
        let (queue, both_have_one) = (&JobQueue::default(), &Barrier::new(2));
        thread::scope(|scope| {
            let workers = [Duration::ZERO, Duration::MAX].map(|poll_for| {
                scope.spawn(move || queue.pop(poll_for).inspect(|_| _ = both_have_one.wait()))
            });
            while !matches!(*lock(&queue.state), State { sleepers: 1, pollers: 1, .. }) {
                thread::yield_now();
            }
            queue.push(1);
            queue.push(2);
            assert_eq!(workers.map(|it| it.join().unwrap().unwrap()).iter().sum::<u8>(), 3);
        });
    }
}
