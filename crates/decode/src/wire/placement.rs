//! A pod's tolerations, affinities and spread constraints.

use super::common::{Meta, NodeSelectorWire, NodeTermWire, SelectorWire, wire_structs};
use super::scalars::{Choice, List, Number, OrEmpty, Text};
use bellows_model::{
    AffinityTerm, Effect, LabelSelector, NumericBound, NumericToleration, Operator, PodSelector, PreferredNodeTerm,
    PreferredPodTerm, Requirement, SpreadConstraint, Toleration,
};

wire_structs! {
    pub(super) struct TolerationWire {
        key: Text,
        operator: Text,
        value: Text,
        effect: Choice<Effect>,
    }

    pub(super) struct AffinityWire {
        pub node_affinity: OrEmpty<NodeAffinity>,
        pub pod_affinity: OrEmpty<PodAffinity>,
        pub pod_anti_affinity: OrEmpty<PodAffinity>,
    }

    pub(super) struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelectorWire>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: List<PreferredNodeWire>,
    }

    struct PreferredNodeWire { weight: Number<i32>, preference: OrEmpty<NodeTermWire> }

    pub(super) struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: List<TermWire>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: List<PreferredPodWire>,
    }

    struct PreferredPodWire { weight: Number<i32>, pod_affinity_term: OrEmpty<TermWire> }

    struct TermWire {
        label_selector: Option<SelectorWire>,
        namespaces: List<Text>,
        namespace_selector: Option<SelectorWire>,
        topology_key: Text,
        match_label_keys: List<Text>,
        mismatch_label_keys: List<Text>,
    }

    pub(super) struct SpreadWire {
        label_selector: Option<SelectorWire>,
        topology_key: Text,
        when_unsatisfiable: Text,
        max_skew: Number<u32>,
        min_domains: Number<u32>,
        node_affinity_policy: Text,
        node_taints_policy: Text,
        match_label_keys: List<Text>,
    }
}

impl TolerationWire {
    /// For the operators `Equal` and `Exists`. One that is unknown tolerates nothing, which errs toward keeping nodes.
    pub fn toleration(&self) -> Option<Toleration> {
        let value = match &*self.operator {
            "" | "Equal" => Some(self.value.0.clone()),
            "Exists" => None,
            _ => return None,
        };
        Some(Toleration { key: self.key.clone().non_empty(), value, effect: self.effect.0 })
    }

    /// For `Gt` and `Lt`. The API server accepts them only where their feature gate is on.
    pub fn numeric_toleration(&self) -> Option<NumericToleration> {
        let bound = match &*self.operator {
            "Gt" => NumericBound::Above(NumericToleration::parse_value(&self.value)?),
            "Lt" => NumericBound::Below(NumericToleration::parse_value(&self.value)?),
            _ => return None,
        };
        Some(NumericToleration { key: self.key.clone().non_empty(), bound, effect: self.effect.0 })
    }
}

/// Applies `matchLabelKeys` or `mismatchLabelKeys`: adds the pod's own value for each of `keys` to the selector,
/// unless the API server has done so already.
fn add_label_keys(selector: &mut LabelSelector, keys: &[Text], operator: Operator, pod: &Meta) {
    for (key, value) in &pod.labels.0 {
        let is_listed = keys.iter().any(|listed| listed.0 == *key);
        if is_listed && !selector.0.iter().any(|present| present.key == *key && present.operator == operator) {
            selector.0.push(Requirement { key: key.clone(), operator, values: vec![value.clone()] });
        }
    }
}

/// The API server accepts weights from 1 to 100 only, but a file can hold any.
fn weight(number: Number<i32>) -> u8 {
    number.0.unwrap_or(0).clamp(0, 100) as u8
}

impl AffinityWire {
    pub fn preferred_node_terms(&self) -> Vec<PreferredNodeTerm> {
        let preferred = self.node_affinity.preferred.iter();
        preferred.map(|wire| PreferredNodeTerm { weight: weight(wire.weight), term: wire.preference.term() }).collect()
    }

    pub fn preferred_pod_terms(&self, pod: &Meta) -> Vec<PreferredPodTerm> {
        let term = |wire: &PreferredPodWire, sign: i8| PreferredPodTerm {
            weight: sign * weight(wire.weight).cast_signed(),
            term: wire.pod_affinity_term.term(pod),
        };
        let affinity = self.pod_affinity.preferred.iter().map(|wire| term(wire, 1));
        affinity.chain(self.pod_anti_affinity.preferred.iter().map(|wire| term(wire, -1))).collect()
    }
}

impl PodAffinity {
    pub fn required_terms(&self, pod: &Meta) -> Vec<AffinityTerm> {
        self.required.iter().map(|term| term.term(pod)).collect()
    }
}

impl TermWire {
    fn term(&self, pod: &Meta) -> AffinityTerm {
        let mut selector = self.label_selector.as_ref().map(SelectorWire::selector);
        if let Some(selector) = &mut selector {
            add_label_keys(selector, &self.match_label_keys, Operator::In, pod);
            add_label_keys(selector, &self.mismatch_label_keys, Operator::NotIn, pod);
        }
        let namespace_selector = self.namespace_selector.as_ref().map(SelectorWire::selector);
        let mut namespaces = self.namespaces.strings();
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.push(pod.key().namespace);
        }
        AffinityTerm {
            pods: PodSelector { selector, namespaces, namespace_selector },
            topology_key: self.topology_key.0.clone(),
        }
    }
}

impl SpreadWire {
    /// Whether it affects only the scheduler's scores.
    pub fn is_soft(&self) -> bool {
        &*self.when_unsatisfiable == "ScheduleAnyway"
    }

    pub fn constraint(&self, pod: &Meta) -> SpreadConstraint {
        let mut selector = self.label_selector.as_ref().map(SelectorWire::selector);
        if let Some(selector) = &mut selector {
            add_label_keys(selector, &self.match_label_keys, Operator::In, pod);
        }
        SpreadConstraint {
            selector,
            topology_key: self.topology_key.0.clone(),
            max_skew: self.max_skew.0.unwrap_or(1),
            min_domains: self.min_domains.0.unwrap_or(1),
            honors_affinity: &*self.node_affinity_policy != "Ignore",
            honors_taints: &*self.node_taints_policy == "Honor",
        }
    }
}
