//! Decodes DaemonSets, PodDisruptionBudgets, and the small kinds that bear on pods.

use super::common::{Meta, SelectorWire, converts, wire_structs};
use super::pod::PodWire;
use super::scalars::{Amounts, Entries, List, Map, Number, OrEmpty, Text};
use bellows_model::{
    DaemonSet, Effect, LimitRange, Namespace, Object, Owner, PodDisruptionBudget, PodRole, PriorityConfig,
    ResourceList, RuntimeClass, Str, Toleration, fill_missing, keys,
};
use serde::de::{IgnoredAny, MapAccess};

wire_structs! {
    pub(super) struct NamespaceWire { metadata: Meta }

    pub(super) struct ConfigMapWire { metadata: Meta, data: Map<Priorities> }

    pub(super) struct LimitRangeWire { metadata: Meta, spec: OrEmpty<LimitRangeSpec> }
    struct LimitRangeSpec { limits: List<Limit> }
    struct Limit { r#type: Text, default_request: Amounts, default: Amounts, max: Amounts, min: Amounts }

    pub(super) struct ServiceWire { metadata: Meta, spec: OrEmpty<ServiceSpec> }
    struct ServiceSpec { r#type: Text }

    pub(super) struct RuntimeClassWire { metadata: Meta, overhead: OrEmpty<Overhead> }
    struct Overhead { pod_fixed: Amounts }

    pub(super) struct DaemonSetWire { metadata: Meta, spec: OrEmpty<DaemonSetSpec> }
    struct DaemonSetSpec { template: OrEmpty<PodWire> }

    pub(super) struct BudgetWire { metadata: Meta, spec: OrEmpty<BudgetSpec>, status: OrEmpty<BudgetStatus> }
    struct BudgetSpec { selector: Option<SelectorWire>, unhealthy_pod_eviction_policy: Text }

    struct BudgetStatus {
        observed_generation: Number<i64>,
        disruptions_allowed: Number<i32>,
        current_healthy: Number<i32>,
        desired_healthy: Number<i32>,
    }
}

/// The one key of a ConfigMap that is read.
#[derive(Debug, Default)]
struct Priorities(Option<String>);

impl Entries for Priorities {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error> {
        if key != "priorities" {
            map.next_value::<IgnoredAny>()?;
            return Ok(());
        }
        self.0 = Some(map.next_value::<Text>()?.to_string());
        Ok(())
    }
}

converts!(NamespaceWire, |namespace, _| {
    Some(Object::Namespace(Namespace { labels: namespace.metadata.labels.labels(), name: namespace.metadata.name.0 }))
});

converts!(ConfigMapWire, |config, _| {
    let key = config.metadata.key();
    if key.name != keys::PRIORITY_CONFIG_MAP {
        return None;
    }
    let Map(Priorities(priorities)) = config.data;
    Some(Object::PriorityConfig(PriorityConfig { key, priorities }))
});

converts!(LimitRangeWire, |range, _| {
    let mut default_requests = ResourceList::new();
    for limit in range.spec.limits.iter().filter(|limit| &*limit.r#type == "Container") {
        // The order in which the API server defaults a missing default request.
        for source in [&limit.default_request, &limit.default, &limit.max, &limit.min] {
            fill_missing(&mut default_requests, &source.0);
        }
    }
    Some(Object::LimitRange(LimitRange { key: range.metadata.key(), default_requests }))
});

converts!(ServiceWire, |service, _| {
    match &*service.spec.r#type {
        "LoadBalancer" | "NodePort" => Some(Object::LoadBalancer(service.metadata.key())),
        _ => None,
    }
});

converts!(RuntimeClassWire, |class, _| {
    Some(Object::RuntimeClass(RuntimeClass {
        name: class.metadata.name.0,
        overhead: class.overhead.pod_fixed.resources(),
    }))
});

converts!(DaemonSetWire, |set, _| {
    let mut template = set.spec.0.template.0;
    template.metadata.0.name = set.metadata.name.clone();
    template.metadata.0.namespace = set.metadata.namespace;
    let mut shape = template.shape();
    shape.role = PodRole::Daemon;
    shape.owner = Some(Owner { kind: "DaemonSet".into(), name: set.metadata.name.0 });
    shape.node_rules.tolerations.extend(controller_tolerations(template.spec.host_network.0));
    Some(Object::DaemonSet(Box::new(DaemonSet {
        pod: template.pod(shape),
        requests: template.spec_requests(),
        runtime_class: template.spec.runtime_class_name.clone().non_empty(),
    })))
});

/// The tolerations that the DaemonSet controller adds to every pod that it creates.
fn controller_tolerations(host_network: bool) -> Vec<Toleration> {
    let tolerate = |name: &str, effect: Effect| Toleration {
        key: Some(format!("node.kubernetes.io/{name}").into()),
        value: None,
        effect: Some(effect),
    };
    let mut tolerations = vec![
        tolerate("not-ready", Effect::NoExecute),
        tolerate("unreachable", Effect::NoExecute),
        tolerate("unschedulable", Effect::NoSchedule),
        tolerate("disk-pressure", Effect::NoSchedule),
        tolerate("memory-pressure", Effect::NoSchedule),
        tolerate("pid-pressure", Effect::NoSchedule),
    ];
    if host_network {
        tolerations.push(tolerate("network-unavailable", Effect::NoSchedule));
    }
    tolerations
}

converts!(BudgetWire, |budget, _| {
    let status = &budget.status;
    // The Eviction API refuses every eviction until the status has caught up with the spec.
    let is_outdated = match (status.observed_generation.0, budget.metadata.generation.0) {
        (Some(observed), Some(current)) => observed < current,
        _ => false,
    };
    let allowed = u32::try_from(status.disruptions_allowed.0.unwrap_or(0)).unwrap_or(0);
    // Under the default policy, `IfHealthyBudget`, an unready pod may be evicted while enough others are healthy.
    let desired_healthy = status.desired_healthy.0.unwrap_or(0);
    let is_healthy = desired_healthy > 0 && status.current_healthy.0.unwrap_or(0) >= desired_healthy;
    Some(Object::Budget(PodDisruptionBudget {
        key: budget.metadata.key(),
        selector: budget.spec.selector.as_ref().map(SelectorWire::selector),
        disruptions_allowed: if is_outdated { 0 } else { allowed },
        waives_unhealthy: is_healthy || &*budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
    }))
});
