//! Words what has changed between two plans of a shadow, and between their inputs. Similar changes share a line.

use super::progress_sections::{time_range, what_waits};
use super::sections::{group_by, list};
use bellows_actors::PlanReport;
use bellows_explain::consolidation::describe_added;
use bellows_explain::maintenance::describe_why_due;
use bellows_explain::progress::describe_hold;
use bellows_model::text::count;
use bellows_model::{
    Hold, HourlyPrice, Kept, ObjectKey, Plan, PlanChanges, PodRole, Replace, ScaleDown, SharedReason, Snapshot, Str,
    UnremovableReason,
};
use bellows_plan::PlanningInput;
use std::collections::{BTreeMap, BTreeSet};

/// One kind of change gets this many lines, and the rest are counted.
const MAX_LINES_OF_A_KIND: usize = 5;

/// What has happened comes first, and then what Bellows would do about it. The lines are not yet escaped for the terminal.
pub(super) fn between(previous: &PlanReport, report: &PlanReport) -> Vec<String> {
    let changes = PlanChanges { plan: &report.plan, previous: &previous.plan };
    let kinds = [
        raised_sizes(&previous.world, &report.world),
        removals_by_other(changes, &report.world.snapshot),
        nodes_that_came_or_went(previous, report),
        scale_ups(changes),
        unschedulable(changes),
        removals(changes, &report.world),
        replacements(changes),
        kept(changes),
        due(changes),
        holds(changes),
        warnings(changes),
    ];
    let mut lines = Vec::new();
    for mut of_a_kind in kinds {
        if of_a_kind.len() > MAX_LINES_OF_A_KIND {
            let rest = of_a_kind.split_off(MAX_LINES_OF_A_KIND);
            of_a_kind.push(format!("And {} of that kind", count(rest.len(), "more change")));
        }
        lines.append(&mut of_a_kind);
    }
    lines
}

fn raised_sizes(previous: &PlanningInput, input: &PlanningInput) -> Vec<String> {
    let before: BTreeMap<_, _> = previous.fleet.groups.iter().map(|group| (&group.name, group.target_size)).collect();
    let mut lines = Vec::new();
    for group in &input.fleet.groups {
        if let Some(from) = before.get(&group.name).filter(|from| **from < group.target_size) {
            lines.push(format!("The other autoscaler raised {} from {from} to {}", group.name, group.target_size));
        }
    }
    lines
}

fn removals_by_other(changes: PlanChanges, snapshot: &Snapshot) -> Vec<String> {
    let mut lines = Vec::new();
    let started = changes.removals_by_other();
    if !started.is_empty() {
        let pods = started.iter().flat_map(|node| snapshot.pods_on(node));
        let moving = pods.filter(|pod| pod.shape.role == PodRole::Workload).count();
        let moving = if moving > 0 { format!(", and moving {}", count(moving, "pod")) } else { String::new() };
        lines.push(format!("The other autoscaler is removing {}{moving}", list(started)));
    }
    let mut ended = changes.reversed().removals_by_other();
    ended.retain(|node| snapshot.nodes.contains_key(*node));
    if !ended.is_empty() {
        lines.push(format!("The other autoscaler has stopped removing {}", list(ended)));
    }
    lines
}

fn nodes_that_came_or_went(previous: &PlanReport, report: &PlanReport) -> Vec<String> {
    let (before, now) = (&previous.world.snapshot.nodes, &report.world.snapshot.nodes);
    let mut clauses = Vec::new();
    for (verb, nodes, others) in [("joined", now, before), ("left", before, now)] {
        let names: Vec<&Str> = nodes.keys().filter(|name| !others.contains_key(*name)).collect();
        if !names.is_empty() {
            clauses.push(format!("{} {verb}: {}", count(names.len(), "node"), list(names)));
        }
    }
    if clauses.is_empty() {
        return Vec::new();
    }
    let cost = report.plan.prices.as_ref().map(|prices| format!(". The cluster costs {}", prices.cluster()));
    vec![clauses.join("; ") + &cost.unwrap_or_default()]
}

fn new_node_price(plan: &Plan, group: &Str) -> Option<HourlyPrice> {
    plan.prices.as_ref()?.new_nodes.get(group).copied()
}

fn scale_ups(changes: PlanChanges) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in changes.scale_ups() {
        let mut line = format!("Bellows would add {} to {}", count(entry.delta as usize, "node"), entry.node_group);
        if let Some(each) = new_node_price(changes.plan, &entry.node_group) {
            line += &format!(" at {}", std::iter::repeat_n(each, entry.delta as usize).sum::<HourlyPrice>());
        }
        let pods: Vec<&ObjectKey> = entry.nodes.iter().flat_map(|node| &node.pods).collect();
        if !pods.is_empty() {
            line += &format!(", for {}", list(pods));
        }
        lines.push(line);
    }
    let mut dropped: Vec<&Str> = changes.previous.scale_up.iter().map(|entry| &entry.node_group).collect();
    dropped.retain(|group| changes.plan.scale_up.iter().all(|entry| entry.node_group != **group));
    if !dropped.is_empty() {
        lines.push(format!("Bellows would add no more nodes to {}", list(dropped)));
    }
    lines
}

fn unschedulable(changes: PlanChanges) -> Vec<String> {
    let mut lines = Vec::new();
    let entries = changes.unschedulable();
    // Equivalent pods share one allocation of reasons, so its address groups them without comparing messages.
    let mut pod_groups: Vec<_> = group_by(&entries, |entry| entry.reasons.as_ptr()).into_values().collect();
    pod_groups.sort_by_key(|same| &same[0].pod);
    for same in pod_groups {
        let nearest = SharedReason::merge(&same[0].reasons).into_iter().next();
        let why = nearest.map(|reason| format!(" ({:?}: {reason})", reason.code)).unwrap_or_default();
        lines.push(format!("Bellows would add no node for {}{why}", list(same.iter().map(|entry| &entry.pod))));
    }
    let still: BTreeSet<&ObjectKey> = changes.plan.unschedulable.iter().map(|entry| &entry.pod).collect();
    let mut ended: Vec<&ObjectKey> = changes.previous.unschedulable.iter().map(|entry| &entry.pod).collect();
    ended.retain(|pod| !still.contains(pod));
    if !ended.is_empty() {
        lines.push(format!("No longer unschedulable: {}", list(ended)));
    }
    lines
}

fn removals(changes: PlanChanges, input: &PlanningInput) -> Vec<String> {
    let unheld = changes.unheld_removals();
    let unheld_nodes: BTreeSet<&Str> = unheld.iter().map(|entry| &entry.node).collect();
    let mut held = changes.unneeded();
    held.retain(|entry| !unheld_nodes.contains(&entry.node) && !changes.plan.removals_by_other.contains(&entry.node));
    let (timed, untimed): (Vec<_>, Vec<_>) = held.into_iter().partition(|entry| entry.not_before.is_some());
    let times = time_range(timed.iter().filter_map(|entry| entry.not_before).collect());

    let mut lines = Vec::new();
    for (entries, when) in [(unheld, "now".into()), (timed, format!("at {times}")), (untimed, "later".into())] {
        if !entries.is_empty() {
            let nodes = list(entries.iter().map(|entry| &entry.node));
            lines.push(format!("Bellows would remove {nodes} {when}, {}", effect_of(&entries, input)));
        }
    }
    lines
}

/// "evict 3 pods and save 0.40/h"
fn effect_of(removals: &[&ScaleDown], input: &PlanningInput) -> String {
    let price = |removal: &&ScaleDown| {
        let group = input.fleet.groups.iter().find(|group| group.name == removal.node_group);
        Some(HourlyPrice::of_node(input.snapshot.nodes.get(&removal.node)?, group))
    };
    let saving: HourlyPrice = removals.iter().filter_map(price).sum();
    format!("evict {} and save {saving}", count(removals.iter().map(|removal| removal.moves.len()).sum(), "pod"))
}

fn replacements(changes: PlanChanges) -> Vec<String> {
    let describe = |step: &Replace, when: &str| {
        let saving = HourlyPrice::real(step.saves_per_hour);
        let money = if saving.per_hour < 0.0 { format!("pay {} more", -saving) } else { format!("save {saving}") };
        let (old, new, pods) = (list(&step.remove), describe_added(step), count(step.moves.len(), "pod"));
        format!("Bellows would replace {old} with {new} {when}, evict {pods} and {money} ({:?})", step.reason)
    };
    let unheld = changes.unheld_steps();
    let mut held = changes.replacements();
    held.retain(|step| unheld.iter().all(|other| other.remove != step.remove));
    let now = unheld.into_iter().map(|step| describe(step, "now"));
    now.chain(held.into_iter().map(|step| describe(step, "later"))).collect()
}

/// The codes that come and go with every new node and pod are told only of a node that was to be removed.
fn kept(changes: PlanChanges) -> Vec<String> {
    use UnremovableReason::{InFlightPod, NeededAsTarget, RecentlyChanged, Replaced, Starting, Utilization};
    let previous = changes.previous;
    let replaced = previous.replace.iter().flat_map(|step| &step.remove);
    let was_to_go: BTreeSet<&Str> = previous.scale_down.iter().map(|entry| &entry.node).chain(replaced).collect();
    let is_told = |kept: &&Kept| match kept.code {
        _ if changes.plan.removals_by_other.contains(&kept.node) => false,
        Replaced => false,
        Starting | InFlightPod | Utilization | RecentlyChanged | NeededAsTarget => was_to_go.contains(&kept.node),
        _ => true,
    };
    let told: Vec<&Kept> = changes.kept().into_iter().filter(is_told).collect();
    let mut lines = Vec::new();
    for (code, same) in group_by(&told, |kept| kept.code) {
        let first = same[0];
        let whose = if same.len() > 1 { format!("for {}, ", first.node) } else { String::new() };
        let nodes = list(same.iter().map(|kept| &kept.node));
        lines.push(format!("Bellows would keep {nodes} ({code:?}: {whose}{})", first.message));
    }
    lines
}

fn due(changes: PlanChanges) -> Vec<String> {
    let entries = changes.due();
    let mut lines = Vec::new();
    for ((reason, action), same) in group_by(&entries, |due| (due.reason, due.action)) {
        let nodes = list(same.iter().map(|due| &due.node));
        lines.push(format!("Due: {nodes} ({reason:?}, {action:?}: {})", describe_why_due(same[0])));
    }
    lines
}

/// The line about a newly unneeded node has said when its timers end.
fn holds(changes: PlanChanges) -> Vec<String> {
    let timed = changes.unneeded().into_iter().filter(|entry| entry.not_before.is_some());
    let timed: BTreeSet<&Str> = timed.map(|entry| &entry.node).collect();
    let is_told = |hold: &Hold| hold.until.is_some() && hold.node.as_ref().is_some_and(|node| timed.contains(node));
    let mut entries = changes.holds();
    entries.retain(|hold| !is_told(hold));
    let mut lines = Vec::new();
    for same in group_by(&entries, |hold| (hold.node.is_some(), hold.reason)).into_values() {
        lines.push(format!("Held: {}. {}", list(same.iter().map(|hold| what_waits(hold))), describe_hold(same[0])));
    }
    lines
}

fn warnings(changes: PlanChanges) -> Vec<String> {
    let new = changes.warnings().into_iter().map(|warning| format!("Warning: {warning}"));
    new.chain(changes.reversed().warnings().into_iter().map(|warning| format!("No longer so: {warning}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::{
        HoldReason, Move, NewNode, Node, NodeGroup, Object, Pod, Prices, Reason, ScaleUp, Store, Timestamp,
        Unschedulable, UnschedulableReason,
    };
    use std::sync::Arc;

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new("shop", name)
    }

    /// The group `web`, whose nodes cost 0.20/h and run one pod each.
    fn report(nodes: &[&str], plan: Plan) -> PlanReport {
        let mut store = Store::default();
        for &name in nodes {
            store.apply(Object::Node(Node { name: name.into(), ..Node::default() }));
            store.apply(Object::Pod(Pod { key: key(name), node: Some(name.into()), ..Pod::default() }));
        }
        let mut world = PlanningInput { snapshot: store.snapshot().clone(), ..PlanningInput::default() };
        let target_size = nodes.len() as u32;
        world.fleet.groups =
            vec![NodeGroup { name: "web".into(), target_size, price_per_hour: Some(0.2), ..NodeGroup::default() }];
        let prices = Prices {
            cluster_per_hour: 0.2 * f64::from(target_size),
            new_nodes: [("web".into(), HourlyPrice::real(0.2))].into(),
            ..Prices::default()
        };
        PlanReport { plan: Plan { prices: Some(prices), ..plan }, world, ..PlanReport::default() }
    }

    fn lines(reports: &[PlanReport]) -> Vec<String> {
        reports.windows(2).flat_map(|pair| between(&pair[0], &pair[1])).collect()
    }

    fn removing_b(not_before: Option<Timestamp>) -> Plan {
        let moves = vec![Move { pod: key("b"), to: "a".into() }];
        let removal =
            ScaleDown { node: "b".into(), node_group: "web".into(), moves, not_before, ..ScaleDown::default() };
        let hold = |until| Hold {
            node_group: "web".into(),
            node: Some("b".into()),
            launches: None,
            reason: HoldReason::UnneededTime,
            message: String::new(),
            until: Some(until),
            flag: None,
        };
        Plan { scale_down: vec![removal], holds: Vec::from_iter(not_before.map(hold)), ..Plan::default() }
    }

    #[test]
    fn a_scale_up_is_told_once_until_the_other_autoscaler_has_made_it() {
        let nodes = vec![
            NewNode { pods: vec![key("p")], ..NewNode::default() },
            NewNode { pods: vec![key("q")], ..NewNode::default() },
        ];
        let scale_up = vec![ScaleUp { node_group: "web".into(), delta: 2, nodes, create: None }];
        let adding = || report(&[], Plan { scale_up: scale_up.clone(), ..Plan::default() });
        let expected = [
            "Bellows would add 2 nodes to web at 0.40/h, for shop/p, shop/q",
            "The other autoscaler raised web from 0 to 2",
            "2 nodes joined: a, b. The cluster costs 0.40/h",
            "Bellows would add no more nodes to web",
        ];
        assert_eq!(
            lines(&[report(&[], Plan::default()), adding(), adding(), report(&["a", "b"], Plan::default())]),
            expected
        );
    }

    #[test]
    fn a_node_is_followed_from_unneeded_to_gone() {
        let busy = Kept { node: "b".into(), code: UnremovableReason::Utilization, message: "it is busy".into() };
        let busy = Plan { kept: vec![busy], ..Plan::default() };
        let by_other = Plan { removals_by_other: ["b".into()].into(), ..removing_b(None) };
        let timed = removing_b(Some(Timestamp::UNIX_EPOCH));
        let plans =
            [Plan::default(), busy.clone(), timed, removing_b(None), busy.clone(), by_other.clone(), busy, by_other];
        let mut reports = Vec::from(plans.map(|plan| report(&["a", "b"], plan)));
        reports.push(report(&["a"], Plan::default()));
        let expected = [
            "Bellows would remove b at 1970-01-01T00:00:00Z, evict 1 pod and save 0.20/h",
            "Bellows would remove b now, evict 1 pod and save 0.20/h",
            "Bellows would keep b (Utilization: it is busy)",
            "The other autoscaler is removing b, and moving 1 pod",
            "The other autoscaler has stopped removing b",
            "Bellows would keep b (Utilization: it is busy)",
            "The other autoscaler is removing b, and moving 1 pod",
            "1 node left: b. The cluster costs 0.20/h",
        ];
        assert_eq!(lines(&reports), expected);
    }

    #[test]
    fn a_burst_of_pods_is_folded_by_cause_and_cut_short() {
        let mut plan = Plan::default();
        for workload in 0..9 {
            let reason =
                Reason { node_group: Some("web".into()), code: UnschedulableReason::Taint, message: "no".into() };
            let reasons: Arc<[Reason]> = Arc::new([reason]);
            let entry = |pod| Unschedulable { pod: key(&format!("w{workload}-{pod}")), reasons: reasons.clone() };
            plan.unschedulable.extend((0..1000).map(entry));
        }
        let lines = lines(&[report(&[], Plan::default()), report(&[], plan)]);
        let first = "Bellows would add no node for shop/w0-0, shop/w0-1, shop/w0-2 and 997 more (Taint: group web: no)";
        assert_eq!((lines.len(), &*lines[0], &*lines[5]), (6, first, "And 4 more changes of that kind"));
    }
}
