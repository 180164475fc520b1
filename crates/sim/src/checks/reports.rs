//! What Events and metrics report is what happened (promise 11).

use crate::cloud::CloudInstance;
use crate::scenario::Fault;
use crate::world::World;
use bellows_cluster::live::Event;
use bellows_model::{Kind, Str};

/// Answers that a process was given and may count, beyond what the instances show.
#[derive(Default)]
pub(crate) struct Tally {
    /// The cloud said yes and did nothing.
    pub launches_accepted_in_vain: usize,
    /// For pods that had gone already too.
    pub evictions_granted: usize,
}

/// The sum of a counter's series that contain `label`, in Prometheus' text format.
fn counter(metrics: &str, name: &str, label: &str) -> usize {
    let prefix = format!("cluster_autoscaler_{name}");
    let series = metrics.lines().filter(|line| line.starts_with(&prefix) && line.contains(label));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
}

/// The replacement for a vanished instance looks just like a launch of unknown outcome that took effect.
fn may_count_as_launched(instance: &CloudInstance) -> bool {
    instance.origin.is_some() || instance.has_vanished
}

impl World {
    pub fn check_event(&mut self, process: &Str, event: &Event) {
        let Event { kind, object, reason, message, .. } = event;
        // Every pending pod gets one, which would drown the journal in a burst.
        if !reason.contains("Trigger") {
            self.note(format_args!("{process} reports {reason} on {kind:?} {object}: {message}"));
        }
        if let Some(truth) = self.contradiction_of(event) {
            self.violate(format!("promise 11: the Event {reason} on {object} says {message:?}, but {truth}"));
        }
    }

    fn contradiction_of(&self, event: &Event) -> Option<&'static str> {
        let message = event.message.as_str();
        let words = || message.split(|character: char| !character.is_alphanumeric() && character != '-');
        let named_instance = words().find_map(|word| self.instances.get(word));
        match (event.kind, event.reason) {
            (Kind::Node, "ScaleDown") if message.contains("deleted") => {
                (!self.instances[&event.object.name].has_ended()).then_some("the instance is running")
            }
            (Kind::Node, "Reclaimed") => {
                (!self.instances[&event.object.name].has_ended()).then_some("the instance is running")
            }
            (Kind::Node, "OutOfService") => {
                (!self.maintenance.out_of_service_nodes.contains(&event.object.name)).then_some("it got no such taint")
            }
            (Kind::Pod, "ScaleDown") => {
                let pod = self.api.pod(&event.object)?;
                (pod.uid == event.uid && pod.deletion.is_none()).then_some("the pod was not evicted")
            }
            (_, "DeleteUnregistered") => (!named_instance?.has_ended()).then_some("the instance is still there"),
            (_, "MachineVanished") => (!named_instance?.has_vanished).then_some("it did not vanish"),
            (_, "ScaledUpGroup") if message.contains("size set to") => {
                let group = words().find(|word| self.groups.contains_key(*word))?;
                let was_launched = self.instances_of(group).any(may_count_as_launched);
                let may_have_lied = self.scenario.has(Fault::CloudAcceptsThenDoesNothing);
                (!was_launched && !may_have_lied).then_some("the cloud accepted no launch there")
            }
            _ => None,
        }
    }

    fn count_instances(&self, is_counted: impl Fn(&CloudInstance) -> bool) -> usize {
        self.instances.values().filter(|instance| is_counted(instance)).count()
    }

    /// A new leader may count what an earlier one began, so the bounds are those of all processes together.
    pub fn check_nothing_overcounted(&mut self, process: &str, metrics: &str) {
        let in_vain: usize = self.processes.values().map(|process| process.tally.launches_accepted_in_vain).sum();
        let launched = self.count_instances(may_count_as_launched);
        let ended = self.count_instances(|instance| instance.has_registered && instance.has_ended());
        let evicted = self.processes[process].tally.evictions_granted;
        for (name, label, truth) in [
            ("scaled_up_nodes_total", "", launched + in_vain),
            ("scaled_down_nodes_total", "", ended),
            ("evicted_pods_total", "succeeded", evicted),
        ] {
            let reported = counter(metrics, name, label);
            if reported > truth {
                self.violate(format!("promise 11: {process}'s {name} is {reported}, but there were only {truth}"));
            }
        }
    }

    /// Holds once the cluster has settled, for a process that has led throughout and could read every group.
    pub fn check_nothing_undercounted(&mut self, process: &str, metrics: &str) {
        let may_have_missed_some =
            [Fault::Restart, Fault::LeaseUnreachable, Fault::ApiCallLost, Fault::GroupUnreadableForGood];
        if self.violation.is_some()
            || self.scenario.script.is_some()
            || self.scenario.gang.is_some_and(|gang| gang.kills_leader())
            || !self.holds_lease(process)
            || may_have_missed_some.into_iter().any(|fault| self.scenario.has(fault))
        {
            return;
        }
        // After a call that timed out, a new instance may just as well be the cloud's replacement for a lost one.
        let is_known_as_own = |instance: &CloudInstance| {
            let has_lost_one = self.groups[&instance.group].last_vanished.is_some();
            instance.origin.as_ref().is_some_and(|origin| !(origin.has_timed_out && has_lost_one))
        };
        let launched = self.count_instances(|instance| instance.has_registered && is_known_as_own(instance));
        let deleted = self
            .count_instances(|instance| instance.has_registered && instance.is_deletion_sent && instance.has_ended());
        for (name, truth) in [("scaled_up_nodes_total", launched), ("scaled_down_nodes_total", deleted)] {
            let reported = counter(metrics, name, "");
            if reported < truth {
                self.violate(format!("promise 11: {process}'s {name} is {reported}, but there were {truth}"));
            }
        }
    }
}
