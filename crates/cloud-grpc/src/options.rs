//! Per-group options on the wire. A server with none of its own echoes the defaults that it is sent, sometimes wrongly.

use crate::messages::kubernetes::{self, Nanoseconds, Seconds};
use bellows_model::GroupOptions;
use std::time::Duration;

/// The defaults with durations in the old fields. All three are set, because servers crash on a missing one.
pub(crate) fn in_old_revision(defaults: &GroupOptions) -> kubernetes::GroupOptions {
    let nanoseconds = |duration: Option<Duration>| {
        Some(Nanoseconds { count: duration.unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX) })
    };
    kubernetes::GroupOptions {
        utilization_threshold: defaults.utilization_threshold.unwrap_or_default(),
        gpu_utilization_threshold: defaults.gpu_utilization_threshold.unwrap_or_default(),
        ignore_daemon_utilization: defaults.ignore_daemon_utilization.unwrap_or_default(),
        old_unneeded_time: nanoseconds(defaults.unneeded_time),
        old_unready_time: nanoseconds(defaults.unready_time),
        old_provision_time: nanoseconds(defaults.max_provision_time),
        ..kubernetes::GroupOptions::default()
    }
}

/// The defaults with durations in both the old and the new fields.
pub(crate) fn in_both_revisions(defaults: &GroupOptions) -> kubernetes::GroupOptions {
    let seconds =
        |duration: Duration| Seconds { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 };
    kubernetes::GroupOptions {
        unneeded_time: defaults.unneeded_time.map(seconds),
        unready_time: defaults.unready_time.map(seconds),
        provision_time: defaults.max_provision_time.map(seconds),
        ..in_old_revision(defaults)
    }
}

/// The options that an answer really sets. Zero and false count as unset, since older servers lack some fields.
pub(crate) fn overrides(answer: &kubernetes::GroupOptions, defaults: &GroupOptions) -> GroupOptions {
    let mut options = GroupOptions {
        utilization_threshold: ratio(answer.utilization_threshold),
        gpu_utilization_threshold: ratio(answer.gpu_utilization_threshold),
        ignore_daemon_utilization: answer.ignore_daemon_utilization.then_some(true),
        unneeded_time: duration(answer.unneeded_time, answer.old_unneeded_time),
        unready_time: duration(answer.unready_time, answer.old_unready_time),
        max_provision_time: duration(answer.provision_time, answer.old_provision_time),
        max_startup_time: None,
        zero_or_max: answer.all_or_nothing,
    };
    // Some servers echo the GPU threshold as the threshold, and the unneeded time as the unready time.
    if options.utilization_threshold == defaults.gpu_utilization_threshold {
        options.utilization_threshold = None;
    }
    if options.unready_time == defaults.unneeded_time {
        options.unready_time = None;
    }
    options
}

fn ratio(value: f64) -> Option<f64> {
    if value > 0.0 && value <= 1.0 { Some(value) } else { None }
}

/// The new field if it is valid and not zero, and otherwise the old one.
fn duration(new: Option<Seconds>, old: Option<Nanoseconds>) -> Option<Duration> {
    if let Some(new) = new
        && let Ok(seconds) = u32::try_from(new.seconds)
        && let Ok(nanos) = u32::try_from(new.nanos)
        && (seconds > 0 || nanos > 0)
    {
        return Some(Duration::new(seconds.into(), nanos));
    }
    let nanos = u64::try_from(old?.count).ok()?;
    if nanos > 0 { Some(Duration::from_nanos(nanos)) } else { None }
}
