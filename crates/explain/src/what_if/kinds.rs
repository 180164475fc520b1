//! Finds the rule for a manifest's kind, among those of `--config` and those of `kinds.yaml`.

use bellows_model::WorkloadKind;
use bellows_model::text::matches_pattern;

pub(super) struct KindTable(Vec<WorkloadKind>);

/// As kubectl spells it: `Kind.group`, or `Kind` alone in the core group.
pub(super) fn full_name(kind: &str, group: Option<&str>) -> String {
    match group {
        None | Some("") => kind.to_owned(),
        Some(group) => format!("{kind}.{group}"),
    }
}

impl KindTable {
    pub(super) fn new(configured: &[WorkloadKind]) -> Result<Self, String> {
        let built_in: Vec<WorkloadKind> = serde_saphyr::from_str(include_str!("kinds.yaml"))
            .map_err(|error| format!("the built-in workload kinds cannot be read: {error}"))?;
        Ok(Self(configured.iter().cloned().chain(built_in).collect()))
    }

    /// A rule that names the kind wins over one with a `*`, so that a pattern for an operator's other kinds does not
    /// hide those that make pods. `group` is `None` for a manifest with no `apiVersion`, which goes by its kind alone.
    pub(super) fn find(&self, kind: &str, group: Option<&str>) -> Option<&WorkloadKind> {
        if group.is_none() {
            return self.first(|name| name.split('.').next() == Some(kind));
        }
        let full_name = full_name(kind, group);
        self.first(|name| name == full_name).or_else(|| self.first(|pattern| matches_pattern(pattern, &full_name)))
    }

    fn first(&self, matches: impl Fn(&str) -> bool) -> Option<&WorkloadKind> {
        self.0.iter().find(|rule| rule.kinds.iter().any(|name| matches(name)))
    }
}
