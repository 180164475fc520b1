//! How a what-if finds the pods of a kind. The built-in table and `workloadKinds` in `--config` both have this form.

use crate::Expression;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkloadKind {
    /// As kubectl spells them, `Kind.group`. A `*` stands for any text.
    pub kinds: Vec<String>,
    /// Another manifest in the same namespace, which paths reach as `related`.
    pub related: Option<ManifestReference>,
    /// Empty for a kind that makes no pods.
    pub pods: Vec<PodSetRule>,
    /// If it has a value, the object's pods are a gang with this minimum: a count, or `all`.
    pub gang: Option<Expression>,
    pub scales: Option<ScaleRule>,
    /// Each that has a value says, in words, what about this object cannot be simulated.
    #[serde(default)]
    pub leaves_out: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManifestReference {
    pub kind: Expression,
    pub name: Expression,
}

/// Pods that share a template.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PodSetRule {
    /// A list or a map. The rule applies once for each `item`, whose `key` is its index or its name.
    pub for_each: Option<Expression>,
    pub when: Option<Expression>,
    /// What the pods' names start with. The default is the object's name.
    pub name: Option<Expression>,
    /// The number in the first pod's name.
    #[serde(default)]
    pub first_ordinal: u32,
    /// The labels that tell the running pods, and that new ones get. The value `*` matches any. Without labels, the
    /// running pods are those whose controller is the object.
    pub selector: Option<Expression>,
    /// The count that an autoscaler changes. Its paths can use `running`, the number of running pods if there are any.
    pub replicas: Option<Expression>,
    pub pods_per_replica: Option<Expression>,
    #[serde(default)]
    pub suspended: Expression,
    /// A pod template, or a list of partial ones that are laid over each other.
    pub template: Expression,
    #[serde(default)]
    pub claims: Vec<ClaimRule>,
}

/// A PersistentVolumeClaim that each pod mounts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClaimRule {
    pub for_each: Option<Expression>,
    pub when: Option<Expression>,
    /// With `${pod}` in it, each pod has a claim of its own.
    pub name: Expression,
    /// Like a `template`, it may be a list. Without one the claim has to exist.
    #[serde(default)]
    pub spec: Expression,
}

/// The bounds within which an autoscaler keeps another workload's `replicas`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScaleRule {
    pub when: Option<Expression>,
    pub kind: Expression,
    pub name: Expression,
    #[serde(default)]
    pub min: Expression,
    #[serde(default)]
    pub max: Expression,
    /// It leaves a workload that has no replicas alone, as a HorizontalPodAutoscaler does.
    #[serde(default)]
    pub pauses_at_zero: bool,
}
