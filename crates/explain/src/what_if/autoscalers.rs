//! The bounds that HorizontalPodAutoscalers and their like put on the counts of other workloads.

use super::manifests::parse_count;
use super::operators::{OperatorObject, applies};
use bellows_model::ObjectKey;

pub(super) struct Autoscaler {
    /// Such as `HorizontalPodAutoscaler shop/web`.
    pub title: String,
    /// The target's.
    pub kind: String,
    pub target: ObjectKey,
    pub min: usize,
    max: usize,
    pauses_at_zero: bool,
}

#[derive(Default)]
pub(super) struct Autoscalers(pub Vec<Autoscaler>);

impl Autoscaler {
    /// `None` if the object scales nothing.
    pub(super) fn of(object: &OperatorObject) -> Result<Option<Self>, String> {
        let Some(rule) = &object.rule.scales else { return Ok(None) };
        let scope = object.scope();
        if !applies(rule.when.as_ref(), &scope)? {
            return Ok(None);
        }
        let (Some(kind), Some(name)) = (rule.kind.text(&scope)?, rule.name.text(&scope)?) else {
            return Err("it does not name the kind and name of what it scales".into());
        };
        let min = parse_count("its minimum", &rule.min.evaluate(&scope)?)?.unwrap_or(0);
        let max = parse_count("its maximum", &rule.max.evaluate(&scope)?)?.unwrap_or(usize::MAX);
        if min > max {
            return Err(format!("its minimum of {min} is above its maximum of {max}"));
        }
        let target = ObjectKey::new(object.key.namespace.clone(), name);
        Ok(Some(Self { title: object.title(), kind, target, min, max, pauses_at_zero: rule.pauses_at_zero }))
    }

    /// The load is unknown, so a count that is within the bounds stays.
    pub(super) fn bound(&self, replicas: usize) -> usize {
        if replicas == 0 && self.pauses_at_zero { 0 } else { replicas.clamp(self.min, self.max) }
    }
}

impl Autoscalers {
    /// The workload's count, and the title of the autoscaler that changed it, if one did.
    pub(super) fn bound(&self, kind: &str, key: &ObjectKey, mut replicas: usize) -> (usize, Option<String>) {
        let mut scaled_by = None;
        for autoscaler in self.0.iter().filter(|autoscaler| autoscaler.kind == kind && autoscaler.target == *key) {
            let bounded = autoscaler.bound(replicas);
            if bounded != replicas {
                replicas = bounded;
                scaled_by = Some(autoscaler.title.clone());
            }
        }
        (replicas, scaled_by)
    }
}
