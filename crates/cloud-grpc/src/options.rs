//! Per-group options, which servers answer by echoing the defaults, some of them wrongly.

use crate::messages::kubernetes::{self, Nanoseconds, Seconds};
use bellows_model::GroupOptions;
use std::time::Duration;

/// Every duration is there, since servers crash on a missing one.
pub(crate) fn defaults_message(defaults: &GroupOptions, with_new_fields: bool) -> kubernetes::GroupOptions {
    let old = |span: Option<Duration>| {
        Some(Nanoseconds { count: span.unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX) })
    };
    let new = |span: Option<Duration>| {
        span.filter(|_| with_new_fields)
            .map(|it| Seconds { seconds: it.as_secs() as i64, nanos: it.subsec_nanos() as i32 })
    };
    kubernetes::GroupOptions {
        utilization_threshold: defaults.utilization_threshold.unwrap_or_default(),
        gpu_utilization_threshold: defaults.gpu_utilization_threshold.unwrap_or_default(),
        all_or_nothing: false,
        ignore_daemon_utilization: defaults.ignore_daemon_utilization.unwrap_or_default(),
        old_unneeded_time: old(defaults.unneeded_time),
        old_unready_time: old(defaults.unready_time),
        old_provision_time: old(defaults.max_provision_time),
        unneeded_time: new(defaults.unneeded_time),
        unready_time: new(defaults.unready_time),
        provision_time: new(defaults.max_provision_time),
    }
}

/// What an answer really sets. Zero and false are what an older server says of a field that it lacks.
pub(crate) fn overrides(answer: &kubernetes::GroupOptions, defaults: &GroupOptions) -> GroupOptions {
    let ratio = |value: f64| Some(value).filter(|value| *value > 0.0 && *value <= 1.0);
    let span = |new: Option<Seconds>, old: Option<Nanoseconds>| {
        let new =
            new.and_then(|it| Some(Duration::new(u32::try_from(it.seconds).ok()?.into(), it.nanos.try_into().ok()?)));
        let old = old.and_then(|it| Some(Duration::from_nanos(it.count.try_into().ok()?)));
        new.into_iter().chain(old).find(|span| !span.is_zero())
    };
    GroupOptions {
        // The faulty echo gives the GPU threshold here, and the unneeded time as the unready time.
        utilization_threshold: ratio(answer.utilization_threshold)
            .filter(|it| Some(*it) != defaults.gpu_utilization_threshold),
        unready_time: span(answer.unready_time, answer.old_unready_time)
            .filter(|it| Some(*it) != defaults.unneeded_time),
        gpu_utilization_threshold: ratio(answer.gpu_utilization_threshold),
        ignore_daemon_utilization: answer.ignore_daemon_utilization.then_some(true),
        unneeded_time: span(answer.unneeded_time, answer.old_unneeded_time),
        max_provision_time: span(answer.provision_time, answer.old_provision_time),
        max_startup_time: None,
    }
}
