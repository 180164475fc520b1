//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `PlanReport`")]
pub type Outlook = crate::PlanReport;

#[deprecated(note = "renamed to `Dependencies`")]
pub type Parts = crate::Dependencies;

#[deprecated(note = "renamed to `WatchSink`")]
pub type Feed = crate::WatchSink;

#[deprecated(note = "renamed to `ScaleUpSettings`")]
pub type GrowthSettings = crate::ScaleUpSettings;

#[deprecated(note = "renamed to `ScaleDownSettings`")]
pub type PaceSettings = crate::ScaleDownSettings;
