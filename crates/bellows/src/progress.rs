//! Shows the progress of a long load on a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::time::Duration;

/// A load that ends sooner shows no progress, so that a small cluster's output does not flicker.
const SHOW_AFTER: Duration = Duration::from_millis(400);

/// Dropping it clears its line.
pub struct Progress {
    bar: ProgressBar,
}

impl Progress {
    pub fn of_bytes(total: Option<u64>) -> Self {
        Self::new(total, if total.is_some() { "reading {wide_bar} {bytes}/{total_bytes}" } else { "reading {bytes}" })
    }

    pub fn of_objects() -> Self {
        Self::new(None, "listing the cluster: {human_pos} objects")
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style) }
    }

    pub fn advance(&self, amount: u64) {
        self.set(self.bar.position() + amount);
    }

    pub fn set(&self, position: u64) {
        if self.bar.is_hidden() && self.bar.elapsed() > SHOW_AFTER {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(position);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
