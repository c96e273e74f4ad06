//! How far one trial has got.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};

use crate::interrupt::Interrupt;

const BAR: &str = "{bar:24.cyan/blue} {percent:>3}% {elapsed:>4} {msg}";
/// Where no bar can be drawn, a line stands for each quarter of a trial that is this slow.
const PLAIN_STEPS: u64 = 4;
const PLAIN_QUIET_S: u64 = 10;

#[derive(Clone)]
pub struct Progress {
    pub bar: ProgressBar,
    pub interrupt: Interrupt,
}

impl Progress {
    pub fn start(label: &str, interrupt: Interrupt) -> Self {
        let style = ProgressStyle::with_template(BAR).expect("a valid template");
        let bar = ProgressBar::new(1).with_style(style).with_message(label.to_owned());
        if bar.is_hidden() {
            let _ = writeln!(io::stderr(), "{label}");
        }
        Self { bar, interrupt }
    }

    /// Fails if the user has asked to stop.
    pub fn show(&self, done: u64, total: u64) -> anyhow::Result<()> {
        self.interrupt.check()?;
        let step = |done| done * PLAIN_STEPS / total.max(1);
        let is_new_step = step(done) > step(self.bar.position());
        if self.bar.is_hidden() && is_new_step && self.bar.elapsed().as_secs() >= PLAIN_QUIET_S {
            let _ = writeln!(io::stderr(), "  {}%", step(done) * 100 / PLAIN_STEPS);
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
        Ok(())
    }
}
