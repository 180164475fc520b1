//! Condenses a pod's reasons, of which a plan has one for each group, for people to read. The order is kept, so the
//! nearest group comes first.

use crate::text::some_of;
use crate::{Reason, Str, UnschedulableReason};
use serde::Serialize;
use std::fmt;

/// A log line or an Event names this many groups for each reason, and counts the rest.
const MAX_GROUPS: usize = 3;

/// A reason and the groups that give it. With no group, the cause lies with the pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedReason {
    pub code: UnschedulableReason,
    pub message: String,
    pub node_groups: Vec<Str>,
}

impl SharedReason {
    /// Joins the reasons that differ only in their group.
    pub fn merge(reasons: &[Reason]) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for Reason { node_group, code, message } in reasons {
            match merged.iter_mut().find(|known| known.code == *code && known.message == *message) {
                Some(known) => known.node_groups.extend(node_group.clone()),
                None => {
                    let node_groups = Vec::from_iter(node_group.clone());
                    merged.push(Self { code: *code, message: message.clone(), node_groups });
                }
            }
        }
        merged
    }

    /// The nearest group's reason, and then one for each code of the others. Where the groups with one code differ in
    /// their messages, it has the first group's, and says so.
    pub fn summarize(reasons: &[Reason]) -> Vec<Self> {
        let mut merged = Self::merge(reasons).into_iter();
        let mut summary = Vec::from_iter(merged.next());
        let mut others: Vec<Self> = merged.collect();
        while let Some(code) = others.first().map(|reason| reason.code) {
            let same_code: Vec<Self> = others.extract_if(.., |reason| reason.code == code).collect();
            let qualifier = if same_code.len() > 1 { "for the first, " } else { "" };
            let message = format!("{qualifier}{}", same_code[0].message);
            let node_groups = same_code.into_iter().flat_map(|reason| reason.node_groups).collect();
            summary.push(Self { code, message, node_groups });
        }
        summary
    }

    /// "a, b, c and 4 more".
    pub fn group_names(&self) -> String {
        some_of(&self.node_groups, MAX_GROUPS)
    }
}

/// "group gpu: needs 8 nvidia.com/gpu, a new node has 4"
impl fmt::Display for SharedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node_groups.len() {
            0 => f.write_str(&self.message),
            1 => write!(f, "group {}: {}", self.group_names(), self.message),
            _ => write!(f, "groups {}: {}", self.group_names(), self.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use UnschedulableReason::{InsufficientResources, Taint};

    #[test]
    fn the_first_reason_stays_whole_and_the_others_share_one_for_each_code() {
        let reasons = [
            ("gpu-a", InsufficientResources, "has 4"),
            ("db", Taint, "db"),
            ("gpu-b", InsufficientResources, "has 4"),
            ("web", InsufficientResources, "has 0"),
            ("ci", Taint, "ci"),
            ("api", InsufficientResources, "has 0"),
        ]
        .map(|(group, code, message)| Reason { node_group: Some(group.into()), code, message: message.into() });
        let summary: Vec<String> = SharedReason::summarize(&reasons).iter().map(ToString::to_string).collect();
        assert_eq!(
            summary,
            ["groups gpu-a, gpu-b: has 4", "groups db, ci: for the first, db", "groups web, api: has 0"]
        );
        assert_eq!(SharedReason::summarize(&[]), []);
    }
}
