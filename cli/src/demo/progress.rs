//! What the demo shows: bars on a terminal, and plain lines anywhere else.

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Args;
use crate::interrupt::Interrupt;
use crate::meter::say;

const PLAIN_STEPS: u64 = 4;
const BAR: &str = "   {bar:32.cyan/blue} {human_pos}/{human_len} {msg}, {eta} left";

/// Runs `step` with the number of each message, and then says how fast that went.
pub fn each_message(
    verb: &'static str,
    &Args { messages, size, .. }: &Args,
    interrupt: &Interrupt,
    mut step: impl FnMut(u64) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template(BAR).expect("a valid template");
    let bar = ProgressBar::with_draw_target(Some(messages), ProgressDrawTarget::stdout());
    let bar = bar.with_style(style).with_message(verb);
    let plain_step = messages.div_ceil(PLAIN_STEPS);
    for done in 1..=messages {
        step(done - 1)?;
        interrupt.check()?;
        bar.inc(1);
        if done < messages && done.is_multiple_of(plain_step) && bar.is_hidden() {
            say(format_args!("   {} {verb}", HumanCount(done)));
        }
    }
    let seconds = bar.elapsed().as_secs_f64();
    let rate = messages as f64 / seconds;
    bar.finish_and_clear();
    let (count, bytes) = (HumanCount(messages), HumanBytes((rate * size as f64) as u64));
    let rate = HumanCount(rate as u64);
    say(format_args!("   {count} {verb} in {seconds:.1} s: {rate} a second, {bytes}/s"));
    Ok(())
}
