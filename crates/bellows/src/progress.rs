//! Shows on a terminal that a long load is moving. A short one shows nothing.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(400);

pub struct Progress(ProgressBar);

impl Progress {
    pub fn of_bytes(total: Option<u64>) -> Self {
        Self::new(total, if total.is_some() { "reading {wide_bar} {bytes}/{total_bytes}" } else { "reading {bytes}" })
    }

    pub fn of_objects() -> Self {
        Self::new(None, "listing the cluster: {human_pos} objects")
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style))
    }

    pub fn advance(&self, amount: u64) {
        self.set(self.0.position() + amount);
    }

    pub fn set(&self, position: u64) {
        if self.0.is_hidden() && self.0.elapsed() > PATIENCE {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.set_position(position);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
