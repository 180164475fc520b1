//! Decodes ReplicaSets, ReplicationControllers, StatefulSets and Jobs.

use super::batch::pod_template;
use super::common::{Meta, SelectorWire, converts, equalities, wire_structs};
use super::pod::PodWire;
use super::scalars::{LabelMap, Number, OrEmpty, Text};
use bellows_model::{Controller, Kind, LabelSelector, Object, ScaledToZero};
use serde::Deserialize;

/// A ReplicaSet, StatefulSet or Job.
pub(super) type ControllerWire = AnyController<SelectorWire>;
/// Its selector is a plain map of labels.
pub(super) type ReplicationControllerWire = AnyController<LabelMap>;

/// `S` is the form of its selector.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping")]
pub(super) struct AnyController<S: Default> {
    metadata: Meta,
    spec: OrEmpty<Spec<S>>,
    status: OrEmpty<Status>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping")]
struct Spec<S: Default> {
    replicas: Number<u32>,
    min_ready_seconds: Number<u32>,
    selector: OrEmpty<S>,
    template: Option<PodWire>,
    update_strategy: OrEmpty<UpdateStrategy>,
}

wire_structs! {
    struct UpdateStrategy { r#type: Text, rolling_update: OrEmpty<RollingUpdate> }
    struct RollingUpdate { partition: Number<u32> }
    struct Status { current_revision: Text, update_revision: Text, updated_replicas: Number<u32> }
}

converts!(ControllerWire, |controller, kind| Some(controller.object(kind, SelectorWire::selector)));
converts!(ReplicationControllerWire, |controller, kind| Some(controller.object(kind, equalities)));

impl<S: Default> AnyController<S> {
    fn object(self, kind: Kind, to_selector: fn(&S) -> LabelSelector) -> Object {
        let replicas = self.spec.replicas.0;
        let has_replicas = replicas != Some(0);
        let template = self.spec.template.as_ref().filter(|_| has_replicas);
        let selector = (has_replicas && kind != Kind::Job).then(|| to_selector(&self.spec.selector));
        let controller = Controller {
            key: self.metadata.key(),
            replicas,
            template_requests: template.map(|template| Box::new(template.named_spec_requests())),
            owner: self.metadata.controller().filter(|_| has_replicas).map(|owner| owner.name.0.clone()),
            selector: selector.filter(|selector| !selector.0.is_empty()),
            is_updating: self.is_updating(),
            min_ready_seconds: self.spec.min_ready_seconds.0,
            scaled_to_zero: self.into_scaled_to_zero(kind).map(Box::new),
        };
        Object::Controller(kind, controller)
    }

    fn into_scaled_to_zero(self, kind: Kind) -> Option<ScaledToZero> {
        let metadata = &self.metadata;
        if self.spec.replicas.0 != Some(0) {
            return None;
        }
        let deployment = if kind == Kind::ReplicaSet { metadata.controller() } else { None };
        // An old ReplicaSet keeps the number that its Deployment had during the rollout that emptied it.
        if deployment.is_some() && metadata.annotation("deployment.kubernetes.io/desired-replicas") != Some("0") {
            return None;
        }
        let revision = metadata.annotation("deployment.kubernetes.io/revision").and_then(|text| text.parse().ok());
        Some(ScaledToZero {
            deployment: deployment.map(|owner| owner.name.0.clone()),
            revision: revision.unwrap_or(0),
            template: pod_template(metadata.key(), self.spec.0.template?),
        })
    }

    /// Under `OnDelete`, and below a partition, a StatefulSet's pods may keep an old revision for good.
    fn is_updating(&self) -> bool {
        let strategy = &self.spec.update_strategy;
        let partition = strategy.rolling_update.partition.0.unwrap_or(0);
        let to_update = self.spec.replicas.0.unwrap_or(1).saturating_sub(partition);
        &*strategy.r#type != "OnDelete"
            && self.status.current_revision.0 != self.status.update_revision.0
            && self.status.updated_replicas.0.unwrap_or(0) < to_update
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::Requirement;
    use serde_json::{Value, json};

    fn decode(kind: Kind, spec: Value, status: Value) -> Controller {
        let json = json!({"metadata": {"name": "web"}, "spec": spec, "status": status}).to_string();
        let Ok(Some(Object::Controller(_, controller))) = crate::decode(kind, json.as_bytes()) else {
            panic!("not a controller: {json}")
        };
        controller
    }

    #[test]
    fn a_selector_is_kept_only_where_the_scheduler_spreads_pods_by_it() {
        let selector = |kind, spec| decode(kind, spec, Value::Null).selector;
        let web = Some(LabelSelector(vec![Requirement::equals("app".into(), "web".into())]));
        let labels = json!({"matchLabels": {"app": "web"}});
        assert_eq!(selector(Kind::ReplicaSet, json!({"replicas": 2, "selector": labels})), web);
        assert_eq!(selector(Kind::StatefulSet, json!({"selector": labels})), web);
        assert_eq!(selector(Kind::ReplicationController, json!({"selector": {"app": "web"}})), web);
        assert_eq!(selector(Kind::ReplicaSet, json!({"replicas": 0, "selector": labels})), None);
        assert_eq!(selector(Kind::ReplicaSet, json!({"selector": null})), None);
        assert_eq!(selector(Kind::Job, json!({"selector": labels})), None);
    }

    #[test]
    fn a_stateful_set_is_updating_while_its_rolling_update_has_pods_left() {
        let is_updating = |strategy: Value, revision: &str, updated: Option<u32>| {
            let status = json!({"currentRevision": "old", "updateRevision": revision, "updatedReplicas": updated});
            decode(Kind::StatefulSet, json!({"replicas": 3, "updateStrategy": strategy}), status).is_updating
        };
        let partition = |partition: u32| json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
        assert!(is_updating(Value::Null, "new", None));
        assert!(is_updating(partition(0), "new", Some(2)));
        assert!(!is_updating(partition(0), "new", Some(3)));
        assert!(!is_updating(partition(0), "old", Some(2)));
        assert!(is_updating(partition(1), "new", Some(1)));
        assert!(!is_updating(partition(1), "new", Some(2)));
        assert!(!is_updating(partition(9), "new", None));
        assert!(!is_updating(json!({"type": "OnDelete"}), "new", Some(1)));
        assert!(!decode(Kind::ReplicaSet, json!({"replicas": 3}), json!({})).is_updating);
    }
}
