//! Gives the pods of one workload one line, where each would have a line that says the same.

use crate::Workload;
use crate::progress::format_time;
use bellows_model::text::some_of;
use bellows_model::{Move, ObjectKey, Snapshot, Str, Timestamp, UnremovableReason};
use bellows_plan::Blocker;
use std::collections::BTreeMap;

/// A line names this many pods or nodes and counts the rest. JSON has them all.
pub(crate) const NAMES_PER_LINE: usize = 3;

/// The workload of each pod that has one.
pub(crate) struct PodWorkloads<'a>(BTreeMap<&'a ObjectKey, Workload>);

/// Blockers that differ only in which pod of one workload they name.
#[derive(Debug)]
pub(crate) struct FoldedBlocker {
    pub code: UnremovableReason,
    pub text: String,
    /// The nodes that they keep.
    pub nodes: Vec<Str>,
}

/// What folded blockers have in common.
#[derive(PartialEq)]
struct Sameness<'a> {
    code: UnremovableReason,
    workload: Option<&'a Workload>,
    /// With a workload, this is the message after the pod's name.
    message: &'a str,
}

impl<'a> PodWorkloads<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self(snapshot.pods().filter_map(|pod| Some((&pod.key, Workload::of(pod, snapshot)?))).collect())
    }

    /// Each blocker comes with the node that it keeps. The order is that of each fold's first blocker.
    pub fn fold_blockers<'b>(&self, blockers: impl Iterator<Item = (&'b Str, &'b Blocker)>) -> Vec<FoldedBlocker> {
        let by_sameness = group_in_order(blockers, |(_, blocker)| self.sameness(blocker));
        let mut folded = Vec::new();
        for (sameness, same) in by_sameness {
            let pods: Vec<&ObjectKey> = same.iter().filter_map(|(_, blocker)| blocker.pod.as_ref()).collect();
            let mut text = match sameness.workload {
                Some(workload) if pods.len() > 1 => {
                    let names: Vec<&Str> = pods.iter().map(|pod| &pod.name).collect();
                    let names = some_of(&names, NAMES_PER_LINE);
                    format!("each of {} pods of {workload} ({names}) {}", pods.len(), sameness.message)
                }
                _ => same[0].1.message.clone(),
            };
            if let Some(until) = last_expiry(same.iter().map(|(_, blocker)| *blocker)) {
                text += &format!(" (until {})", format_time(until));
            }
            let mut nodes: Vec<Str> = same.iter().map(|(node, _)| (*node).clone()).collect();
            nodes.dedup();
            folded.push(FoldedBlocker { code: sameness.code, text, nodes });
        }
        folded
    }

    fn sameness<'s>(&'s self, blocker: &'s Blocker) -> Sameness<'s> {
        if let Some(pod) = &blocker.pod
            && let Some(workload) = self.0.get(pod)
            && let Some(message) = blocker.message.strip_prefix(&format!("pod {pod} "))
        {
            return Sameness { code: blocker.code, workload: Some(workload), message };
        }
        Sameness { code: blocker.code, workload: None, message: &blocker.message }
    }

    /// "shop/debug -> node-1", or "8 pods of Deployment shop/web -> node-1 (5), node-2 (3)".
    pub fn fold_moves(&self, moves: &[Move]) -> Vec<String> {
        let mut lines = Vec::new();
        for (workload, same) in group_in_order(moves.iter(), |pod_move| self.0.get(&pod_move.pod)) {
            match workload {
                Some(workload) if same.len() > 1 => {
                    let by_target = group_in_order(same.iter(), |pod_move| &pod_move.to);
                    let targets: Vec<String> =
                        by_target.iter().map(|(to, pods)| format!("{to} ({})", pods.len())).collect();
                    lines.push(format!("{} pods of {workload} -> {}", same.len(), some_of(&targets, NAMES_PER_LINE)));
                }
                _ => lines.extend(same.iter().map(|pod_move| format!("{} -> {}", pod_move.pod, pod_move.to))),
            }
        }
        lines
    }
}

/// When the last of the blockers ends. `None` if one of them does not end with time.
pub(crate) fn last_expiry<'a>(blockers: impl IntoIterator<Item = &'a Blocker>) -> Option<Timestamp> {
    let expiries: Option<Vec<Timestamp>> = blockers.into_iter().map(|blocker| blocker.until).collect();
    expiries?.into_iter().max()
}

/// The items by key, in the order in which the keys first appear. No list in the result is empty.
pub(crate) fn group_in_order<T, K: PartialEq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let key = key(&item);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, same)) => same.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}

/// Adds a blank line, the title and the indented items, or nothing if there are no items.
pub(crate) fn add_section(lines: &mut Vec<String>, title: &str, items: impl IntoIterator<Item = String>) {
    /// A large cluster may have hundreds. JSON has them all.
    const MAX_ITEMS: usize = 10;
    let items = Vec::from_iter(items);
    if items.is_empty() {
        return;
    }
    lines.extend([String::new(), title.into()]);
    lines.extend(items.iter().take(MAX_ITEMS).map(|item| format!("  {item}")));
    if items.len() > MAX_ITEMS {
        lines.push(format!("  and {} more", items.len() - MAX_ITEMS));
    }
}
