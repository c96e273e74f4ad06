//! A first-in, first-out queue of jobs that wakes a worker only if one is asleep.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::lock;

pub struct Lane<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    jobs: VecDeque<T>,
    sleepers: usize,
    closed: bool,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        let state = State { jobs: VecDeque::new(), sleepers: 0, closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> Lane<T> {
    pub fn push(&self, job: T) {
        let mut state = lock(&self.state);
        // Each job already waiting has either woken a sleeper or found none to wake.
        let wake = state.sleepers > state.jobs.len();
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

    /// Waits for a job. `None` means that the lane is closed.
    pub fn pop(&self) -> Option<T> {
        let mut state = lock(&self.state);
        while state.jobs.is_empty() && !state.closed {
            state.sleepers += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        state.jobs.pop_front()
    }

    /// Jobs that have not started never will.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.jobs.clear();
        state.closed = true;
        self.changed.notify_all();
    }
}
