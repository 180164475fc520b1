//! Releases a pod from its ReplicaSet, if its Deployment and its namespace's selectors allow that, and restores it.

use super::requests::{FailureKind, retry_read};
use super::{ApiError, KubeApi, ListScope, PodRelease};
use bellows_model::{Kind, Pod, Release, keys};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{GetParams, ListParams, ObjectList, Patch, PatchParams};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) async fn release(api: &KubeApi, pod: &Pod) -> Result<PodRelease, ApiError> {
    let refused = |why: &str| Ok(PodRelease::Refused(why.into()));
    let namespace = &pod.key.namespace;
    let (Some(owner), Some(hash)) = (&pod.shape.owner, pod.labels.get(keys::POD_TEMPLATE_HASH)) else {
        return refused(NOT_OF_DEPLOYMENT);
    };
    let Some(set) = get::<ReplicaSet>(api, namespace, &owner.name).await? else {
        return refused("its ReplicaSet no longer exists");
    };
    let mut owners = set.owner_references().iter();
    let Some(reference) = owners.find(|owner| owner.controller == Some(true) && owner.kind == "Deployment") else {
        return refused(NOT_OF_DEPLOYMENT);
    };
    let deployment = get::<Deployment>(api, namespace, &reference.name).await?;
    let Some(deployment) = deployment.filter(|found| found.metadata.uid.as_ref() == Some(&reference.uid)) else {
        return refused("its Deployment no longer exists");
    };
    let (services, policies) = (list(api, namespace).await?, list(api, namespace).await?);
    if let Some(why) = why_deployment_refuses(&deployment).or_else(|| selector_of_hash(hash, &services, &policies)) {
        return refused(&why);
    }

    let release = Release {
        replica_set: owner.name.clone(),
        template_hash: hash.clone(),
        deployment_uid: reference.uid.as_str().into(),
    };
    let metadata = json!({
        "labels": {keys::POD_TEMPLATE_HASH: null},
        "annotations": {keys::RELEASED: json!(release).to_string()},
        "ownerReferences": [
            {"$patch": "delete", "uid": set.uid()},
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": reference.name, "uid": reference.uid},
        ],
    });
    patch_pod(api, pod, metadata).await.map(|()| PodRelease::Released)
}

const NOT_OF_DEPLOYMENT: &str = "only a Deployment's pod can run twice";

/// The ReplicaSet adopts the pod again, and deletes a surplus pod: one that is not ready, or else the newest.
pub(super) async fn restore(api: &KubeApi, pod: &Pod) -> Result<(), ApiError> {
    let Some(release) = &pod.shape.eviction.release else { return Ok(()) };
    let metadata = json!({
        "labels": {keys::POD_TEMPLATE_HASH: release.template_hash},
        "annotations": {keys::RELEASED: null},
        "ownerReferences": [{"$patch": "delete", "uid": release.deployment_uid}],
    });
    patch_pod(api, pod, metadata).await
}

/// Its strategy is how its owner says whether two of its pods may run at once.
fn why_deployment_refuses(deployment: &Deployment) -> Option<String> {
    let strategy = deployment.spec.as_ref().and_then(|spec| spec.strategy.clone()).unwrap_or_default();
    if let Some(name) = strategy.type_.filter(|name| name != "RollingUpdate") {
        return Some(format!("its Deployment's strategy is {name}"));
    }
    let has_no_surge = match strategy.rolling_update.and_then(|update| update.max_surge) {
        Some(IntOrString::Int(count)) => count == 0,
        Some(IntOrString::String(percentage)) => percentage.trim_end_matches('%').parse() == Ok(0),
        None => false,
    };
    if has_no_surge {
        return Some("its Deployment's maxSurge is 0".into());
    }
    let status = deployment.status.clone().unwrap_or_default();
    let is_rolling_out = status.observed_generation < deployment.metadata.generation
        || status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0);
    is_rolling_out.then(|| "its Deployment is in the middle of a rollout".into())
}

/// Without the label, the pod would drop out of such a Service, and a NetworkPolicy might cut it off or open it up.
fn selector_of_hash(hash: &str, services: &[Service], policies: &[NetworkPolicy]) -> Option<String> {
    let selects_hash = |service: &&Service| {
        let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector.and_then(|selector| selector.get(keys::POD_TEMPLATE_HASH)).is_some_and(|value| value == hash)
    };
    // The label can be in the policy's own selector, or in that of any of its peers.
    let quoted_key = json!(keys::POD_TEMPLATE_HASH).to_string();
    let names_hash = |policy: &&NetworkPolicy| json!(policy.spec).to_string().contains(&quoted_key);
    let service = services.iter().find(selects_hash).map(|service| format!("Service {}", service.name_any()));
    let policy = policies.iter().find(names_hash).map(|policy| format!("NetworkPolicy {}", policy.name_any()));
    service.or(policy).map(|object| format!("{object} selects pods by {}", keys::POD_TEMPLATE_HASH))
}

/// Does nothing if the pod has gone. A uid cannot be changed, so the patch fails on a later pod of the same name.
async fn patch_pod(api: &KubeApi, pod: &Pod, mut metadata: Value) -> Result<(), ApiError> {
    metadata["uid"] = json!(pod.uid);
    let patch = Patch::Strategic(json!({"metadata": metadata}));
    let pods = ListScope::one(Kind::Pod, &pod.key).collection();
    let request = pods.patch(&pod.key.name, &PatchParams::default(), &patch);
    match api.send_once(&format!("patch pod {}", pod.key), request).await {
        Err(failure) if failure.kind != FailureKind::NotFound => Err(failure.error),
        _ => Ok(()),
    }
}

async fn get<K>(api: &KubeApi, namespace: &str, name: &str) -> Result<Option<K>, ApiError>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let action = format!("get {} {namespace}/{name}", K::kind(&()));
    let collection = Request::new(K::url_path(&(), Some(namespace)));
    match retry_read(|| api.send_once(&action, collection.get(name, &GetParams::default()))).await {
        Ok(text) => serde_json::from_str(&text).map(Some).map_err(|error| ApiError::without_status(&action, error)),
        Err(failure) if failure.kind == FailureKind::NotFound => Ok(None),
        Err(failure) => Err(failure.error),
    }
}

async fn list<K>(api: &KubeApi, namespace: &str) -> Result<Vec<K>, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    let action = format!("list {} in namespace {namespace}", K::plural(&()));
    let collection = Request::new(K::url_path(&(), Some(namespace)));
    let answer = retry_read(|| api.send_once(&action, collection.list(&ListParams::default()))).await;
    let list: ObjectList<K> = serde_json::from_str(&answer.map_err(|failure| failure.error)?)
        .map_err(|error| ApiError::without_status(&action, error))?;
    Ok(list.items)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<K: DeserializeOwned>(json: Value) -> K {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_deployment_must_allow_two_pods_and_be_at_rest() {
        let why = |strategy: Value, observed: u32, updated: u32| {
            why_deployment_refuses(&parse(json!({
                "metadata": {"generation": 2},
                "spec": {"selector": {}, "template": {}, "strategy": strategy},
                "status": {"observedGeneration": observed, "replicas": 1, "updatedReplicas": updated},
            })))
        };
        let surge = |max: Value| json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": max}});
        assert_eq!(why(surge(json!("25%")), 2, 1), None);
        assert_eq!(why(Value::Null, 2, 1), None);
        assert!(why(json!({"type": "Recreate"}), 2, 1).unwrap().contains("Recreate"));
        for zero in [json!(0), json!("0%")] {
            assert!(why(surge(zero), 2, 1).unwrap().contains("maxSurge"));
        }
        assert!(why(surge(json!(1)), 1, 1).unwrap().contains("rollout"));
        assert!(why(surge(json!(1)), 2, 0).unwrap().contains("rollout"));
    }

    #[test]
    fn nothing_may_select_the_pod_by_its_hash() {
        let service =
            |hash| parse(json!({"metadata": {"name": "web"}, "spec": {"selector": {"pod-template-hash": hash}}}));
        let from = json!([{"from": [{"podSelector": {"matchLabels": {"pod-template-hash": "abc"}}}]}]);
        let policy = parse(json!({"metadata": {"name": "db"}, "spec": {"podSelector": {}, "ingress": from}}));
        assert_eq!(selector_of_hash("abc", &[service("other")], &[]), None);
        assert!(selector_of_hash("abc", &[service("abc")], &[]).unwrap().starts_with("Service web"));
        assert!(selector_of_hash("abc", &[], &[policy]).unwrap().starts_with("NetworkPolicy db"));
    }
}
