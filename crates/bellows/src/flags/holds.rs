//! The flags for the waits that Bellows adds to upstream's.

use super::values::{duration, positive_duration};
use bellows_plan::HoldOptions;
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct HoldFlags {
    /// Plan this long after the last pod turned unschedulable, so that pods that arrive together are packed together; at most --batch-max-duration
    #[arg(long, default_value = "250ms", value_parser = duration)]
    batch_idle_duration: Duration,
    /// Plan at most this long after the first such pod; 0s to plan at once
    #[arg(long, default_value = "2s", value_parser = duration)]
    batch_max_duration: Duration,
    /// Once this many pods have arrived together, launches wait for the rest of them; 0 to never wait
    #[arg(long, value_name = "N", default_value_t = 50)]
    large_batch_size: usize,
    /// Launch for a large batch this long after its last pod arrived; at most --large-batch-max-duration
    #[arg(long, default_value = "2s", value_parser = duration)]
    large_batch_idle_duration: Duration,
    /// Launch for a large batch at most this long after its first pod arrived
    #[arg(long, default_value = "30s", value_parser = duration)]
    large_batch_max_duration: Duration,

    /// How long a launch or deletion that the cloud accepted, or may have accepted, counts before the cloud lists it; above 0s
    #[arg(long, default_value = "1m", value_parser = positive_duration)]
    cloud_lag_timeout: Duration,
    /// How long a group's launches wait after the cloud throttled a request, doubling up to 15 times this; above 0s
    #[arg(long, default_value = "2s", value_parser = positive_duration)]
    throttle_backoff_duration: Duration,
    /// The first backoff of a pod that stays pending though nodes were launched for it; above 0s
    #[arg(long, default_value = "30m", value_parser = positive_duration)]
    futile_scale_up_backoff_duration: Duration,

    /// How long a failing watch, API read or cloud may pause a drain before it is rolled back
    #[arg(long, default_value = "5m", value_parser = duration)]
    max_drain_pause_time: Duration,
    /// Back off from evicting a workload if a node is launched for it this soon after an eviction; 0s to never do so
    #[arg(long, default_value = "5m", value_parser = duration)]
    workload_backoff_window: Duration,
    /// A workload's first backoff, during which its nodes stay; above 0s [default: twice the longer of --scale-down-unneeded-time and --scale-down-delay-after-add]
    #[arg(long, value_parser = positive_duration)]
    workload_backoff_duration: Option<Duration>,
}

impl HoldFlags {
    pub fn options(&self) -> HoldOptions {
        HoldOptions {
            batch_idle: self.batch_idle_duration,
            batch_max: self.batch_max_duration,
            large_batch_size: self.large_batch_size,
            large_batch_idle: self.large_batch_idle_duration,
            large_batch_max: self.large_batch_max_duration,
            cloud_lag_timeout: self.cloud_lag_timeout,
            throttle_backoff: self.throttle_backoff_duration,
            futile_scale_up_backoff: self.futile_scale_up_backoff_duration,
            max_drain_pause: self.max_drain_pause_time,
            workload_backoff_window: self.workload_backoff_window,
            workload_backoff: self.workload_backoff_duration,
        }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        // A maximum of zero switches the wait off, so the idle duration does not matter then.
        let is_out_of_order = |idle: Duration, max: Duration| !max.is_zero() && idle > max;
        if is_out_of_order(self.batch_idle_duration, self.batch_max_duration) {
            return Err("--batch-idle-duration must not be longer than --batch-max-duration");
        }
        if is_out_of_order(self.large_batch_idle_duration, self.large_batch_max_duration) {
            return Err("--large-batch-idle-duration must not be longer than --large-batch-max-duration");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::flags::{Flags, Invocation};
    use bellows_plan::HoldOptions;
    use std::time::Duration;

    fn parse(args: &[&str]) -> Result<Box<Flags>, clap::Error> {
        let command_line = ["bellows", "--cloud-provider=fake"].iter().chain(args).map(Into::into);
        match Invocation::parse(command_line)? {
            Invocation::Autoscale(flags) => Ok(flags),
            _ => panic!("no subcommand was given"),
        }
    }

    #[track_caller]
    fn assert_holds(flags: &Flags, expected: &HoldOptions) {
        assert_eq!(format!("{:?}", flags.settings().planning.holds), format!("{expected:?}"));
    }

    #[test]
    fn the_defaults_are_the_planners() {
        assert_holds(&parse(&[]).unwrap(), &HoldOptions::default());
    }

    #[test]
    fn each_flag_sets_its_option_and_is_saved_with_a_snapshot() {
        let flags = parse(&[
            "--batch-idle-duration=1s",
            "--batch-max-duration=3s",
            "--large-batch-size=4",
            "--large-batch-idle-duration=5s",
            "--large-batch-max-duration=6s",
            "--cloud-lag-timeout=7s",
            "--futile-scale-up-backoff-duration=8s",
            "--max-drain-pause-time=9s",
            "--workload-backoff-window=10s",
            "--workload-backoff-duration=11s",
            "--throttle-backoff-duration=12s",
        ])
        .unwrap();
        let expected = HoldOptions {
            batch_idle: Duration::from_secs(1),
            batch_max: Duration::from_secs(3),
            large_batch_size: 4,
            large_batch_idle: Duration::from_secs(5),
            large_batch_max: Duration::from_secs(6),
            cloud_lag_timeout: Duration::from_secs(7),
            futile_scale_up_backoff: Duration::from_secs(8),
            max_drain_pause: Duration::from_secs(9),
            workload_backoff_window: Duration::from_secs(10),
            workload_backoff: Some(Duration::from_secs(11)),
            throttle_backoff: Duration::from_secs(12),
        };
        assert_holds(&flags, &expected);
        assert_holds(&parse(&[]).unwrap().over_saved(&flags.planning_args).unwrap(), &expected);
    }

    #[test]
    fn values_that_make_no_sense_are_refused() {
        for flag in [
            "--batch-idle-duration=3s",
            "--batch-max-duration=-1s",
            "--large-batch-size=-1",
            "--large-batch-max-duration=1s",
            "--cloud-lag-timeout=0s",
            "--futile-scale-up-backoff-duration=0s",
            "--max-drain-pause-time=5",
            "--throttle-backoff-duration=0s",
            "--workload-backoff-duration=0s",
        ] {
            let error = parse(&[flag]).unwrap_err().to_string();
            assert!(error.contains(flag.split('=').next().unwrap()), "{flag}: {error}");
        }
    }

    #[test]
    fn zero_switches_a_wait_off() {
        let off = ["--batch-max-duration=0s", "--large-batch-size=0", "--workload-backoff-window=0s"];
        let expected = HoldOptions {
            batch_max: Duration::ZERO,
            large_batch_size: 0,
            workload_backoff_window: Duration::ZERO,
            ..HoldOptions::default()
        };
        assert_holds(&parse(&off).unwrap(), &expected);
    }
}
