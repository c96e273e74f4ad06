//! What the demo shows: bars on a terminal, and plain lines anywhere else.

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::meter::say;

const PLAIN_STEPS: u64 = 4;
const BAR: &str = "   {bar:32.cyan/blue} {human_pos}/{human_len} {msg}, {eta} left";

pub struct Progress {
    bar: ProgressBar,
    verb: &'static str,
    messages: u64,
    body_bytes: u64,
    /// How many messages a plain line stands for, where no bar can be drawn.
    plain_step: Option<u64>,
}

impl Progress {
    pub fn start(verb: &'static str, messages: u64, body_bytes: u64) -> Self {
        let style = ProgressStyle::with_template(BAR).expect("a valid template");
        let bar = ProgressBar::with_draw_target(Some(messages), ProgressDrawTarget::stdout());
        let bar = bar.with_style(style).with_message(verb);
        let plain_step = bar.is_hidden().then(|| messages.div_ceil(PLAIN_STEPS));
        Self { bar, verb, messages, body_bytes, plain_step }
    }

    /// Counts one message.
    pub fn advance(&self) {
        self.bar.inc(1);
        let done = self.bar.position();
        if done < self.messages && self.plain_step.is_some_and(|step| done.is_multiple_of(step)) {
            say(format_args!("   {} {}", HumanCount(done), self.verb));
        }
    }

    pub fn finish(self) {
        let seconds = self.bar.elapsed().as_secs_f64();
        let rate = self.messages as f64 / seconds;
        self.bar.finish_and_clear();
        say(format_args!(
            "   {} {} in {seconds:.1} s: {} a second, {}/s",
            HumanCount(self.messages),
            self.verb,
            HumanCount(rate as u64),
            HumanBytes((rate * self.body_bytes as f64) as u64),
        ));
    }
}
