//! Tells how long work is going. A meter is a bar on a terminal, and otherwise a line now and then.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use highbar_kernel::layout::RECORD_BYTES;
use highbar_kernel::offline::Progress;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

/// Off a terminal, work that ends sooner than this says nothing.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(2);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// To standard output. A closed pipe must not end the work.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// On standard error. Dropping it clears the bar.
pub struct Meter {
    bar: ProgressBar,
    stage: &'static str,
    next_line: Instant,
}

impl Meter {
    pub fn new() -> Self {
        Self { bar: ProgressBar::new(0), stage: "", next_line: Instant::now() + FIRST_LINE_AFTER }
    }

    pub fn show(&mut self, Progress { stage, done, total }: Progress) {
        let [done, total] = [done, total].map(|count| count.saturating_mul(RECORD_BYTES as u64));
        let template = "{msg:8} {wide_bar} {bytes}/{total_bytes} {eta}";
        self.update(stage, template, (done, total), || {
            format!("{} of {}", HumanBytes(done), HumanBytes(total))
        });
    }

    /// `total` is what was expected at the start, if that could be known.
    pub fn show_messages(&mut self, stage: &'static str, done: u64, total: Option<u64>) {
        let total = total.map(|total| total.max(done));
        let template = match total {
            Some(_) => "{msg:8} {wide_bar} {human_pos}/{human_len} messages {eta}",
            None => "{msg:8} {human_pos} messages",
        };
        self.update(stage, template, (done, total.unwrap_or(done)), || match total {
            Some(total) => format!("{} of {} messages", HumanCount(done), HumanCount(total)),
            None => format!("{} messages", HumanCount(done)),
        });
    }

    fn update(
        &mut self,
        stage: &'static str,
        template: &str,
        (done, total): (u64, u64),
        in_words: impl FnOnce() -> String,
    ) {
        if std::mem::replace(&mut self.stage, stage) != stage {
            self.bar.set_style(ProgressStyle::with_template(template).expect("it is valid"));
            self.bar.set_length(total);
            self.bar.set_message(stage);
            self.bar.reset();
        }
        self.bar.set_position(done);
        if self.bar.is_hidden() && Instant::now() >= self.next_line {
            self.next_line = Instant::now() + LINE_INTERVAL;
            let _ = writeln!(io::stderr(), "{stage}: {}", in_words());
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
