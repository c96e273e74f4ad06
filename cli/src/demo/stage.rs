//! What the demo shows: bars on a terminal, and plain lines anywhere else.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const PLAIN_STEPS: u64 = 4;
const BAR: &str = "   {bar:32.cyan/blue} {human_pos}/{human_len} {msg}, {eta} left";

pub struct Stage {
    interrupted: Arc<AtomicBool>,
}

impl Stage {
    /// From now on a signal ends the demo with an error, so that it still cleans up.
    pub fn new() -> io::Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        Ok(Self { interrupted })
    }

    pub fn say(&self, line: impl Display) {
        let _ = writeln!(io::stdout(), "{line}");
    }

    pub fn progress(&self, verb: &'static str, messages: u64, body_bytes: u64) -> Progress<'_> {
        let style = ProgressStyle::with_template(BAR).expect("a valid template");
        let bar = ProgressBar::with_draw_target(Some(messages), ProgressDrawTarget::stdout());
        let bar = bar.with_style(style).with_message(verb);
        let plain_step = bar.is_hidden().then(|| messages.div_ceil(PLAIN_STEPS));
        Progress { stage: self, bar, verb, messages, body_bytes, plain_step }
    }
}

pub struct Progress<'a> {
    stage: &'a Stage,
    bar: ProgressBar,
    verb: &'static str,
    messages: u64,
    body_bytes: u64,
    /// How many messages a plain line stands for, where no bar can be drawn.
    plain_step: Option<u64>,
}

impl Progress<'_> {
    /// Counts one message. Fails if the user has asked to stop.
    pub fn advance(&mut self) -> anyhow::Result<()> {
        ensure!(!self.stage.interrupted.load(Ordering::Relaxed), "interrupted");
        self.bar.inc(1);
        let done = self.bar.position();
        if done < self.messages && self.plain_step.is_some_and(|step| done.is_multiple_of(step)) {
            self.stage.say(format_args!("   {} {}", HumanCount(done), self.verb));
        }
        Ok(())
    }

    pub fn finish(self) {
        let seconds = self.bar.elapsed().as_secs_f64();
        let rate = self.messages as f64 / seconds;
        self.bar.finish_and_clear();
        self.stage.say(format_args!(
            "   {} {} in {seconds:.1} s: {} a second, {}/s",
            HumanCount(self.messages),
            self.verb,
            HumanCount(rate as u64),
            HumanBytes((rate * self.body_bytes as f64) as u64),
        ));
    }
}
