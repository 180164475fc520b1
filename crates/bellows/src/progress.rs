//! Shows the progress of a long load or replay on standard error.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::sync::Once;
use std::time::Duration;

/// A load that ends sooner shows no progress, so that a small cluster's output does not flicker.
const SHOW_AFTER: Duration = Duration::from_millis(400);
/// A replay that ends sooner writes no lines about its progress.
const LINES_AFTER: Duration = Duration::from_secs(2);

/// Dropping it clears its line.
pub struct Progress {
    bar: ProgressBar,
    shown: Once,
}

impl Progress {
    pub fn of_bytes(total: Option<u64>) -> Self {
        Self::new(total, if total.is_some() { "reading {wide_bar} {bytes}/{total_bytes}" } else { "reading {bytes}" })
    }

    pub fn of_objects() -> Self {
        Self::new(None, "listing the cluster: {human_pos} objects")
    }

    /// `total` is the virtual time of all replays together.
    pub fn of_replay(total: Duration) -> Self {
        Self::new(Some(total.as_millis() as u64), "replaying {wide_bar} {percent}%, {eta} left")
    }

    /// A replay can take minutes, so where no bar can be drawn, each tenth of it gets a line.
    pub fn advance_replay(&self, replayed: Duration) {
        let tenths = || self.bar.position() * 10 / self.bar.length().unwrap_or_default().max(1);
        let before = tenths();
        self.advance(replayed.as_millis() as u64);
        if tenths() > before && self.bar.elapsed() > LINES_AFTER && self.bar.is_hidden() {
            eprintln!("replayed {}%", tenths() * 10);
        }
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style),
            shown: Once::new(),
        }
    }

    pub fn advance(&self, amount: u64) {
        self.show_if_due();
        self.bar.inc(amount);
    }

    pub fn set(&self, position: u64) {
        self.show_if_due();
        self.bar.set_position(position);
    }

    fn show_if_due(&self) {
        if !self.shown.is_completed() && self.bar.elapsed() > SHOW_AFTER {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
