//! Writes the status of a ProvisioningRequest or a CapacityBuffer.

use super::{ApiError, ClusterApi, KubeApi, ListScope, StatusWrite};
use bellows_model::StatusUpdate;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

pub(super) async fn write(api: &KubeApi, update: &StatusUpdate) -> Result<StatusWrite, ApiError> {
    let StatusUpdate { kind, key, version, .. } = update;
    let mut scope = ListScope::one(*kind, key);
    // The watch reads whichever version the server has, and the object says which that is.
    if let Some(served) = kind.versions().iter().find(|served| kind.api_version_at(served) == version.api_version) {
        scope.version = served;
    }
    let patch = Patch::Merge(patch_for(update));
    let request = scope.collection().patch_subresource("status", &key.name, &PatchParams::default(), &patch);
    match api.send_once(&format!("patch the status of {kind:?} {key}"), request).await {
        Ok(_) => Ok(StatusWrite::Written),
        Err(failure) if failure.error.status == Some(409) => Ok(StatusWrite::Outdated),
        // The server gives the same answer for a CRD that has no status subresource, which has to be reported.
        Err(failure) if failure.error.status == Some(404) && api.list(&scope).await?.is_empty() => {
            Ok(StatusWrite::Outdated)
        }
        Err(failure) => Err(failure.error),
    }
}

/// With the resource version, a plan that has not seen an earlier write cannot undo it. A null removes a field.
fn patch_for(update: &StatusUpdate) -> Value {
    let mut status = json!({"conditions": update.conditions});
    if let Some(buffer) = &update.buffer {
        status["provisioningStrategy"] = json!(buffer.strategy);
        status["podTemplateRef"] = json!(buffer.template.as_ref().map(|name| json!({"name": name})));
        status["podTemplateGeneration"] = json!(buffer.template_generation);
        status["replicas"] = json!(buffer.replicas);
    }
    json!({"metadata": {"resourceVersion": update.version.resource_version}, "status": status})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::mock_server::{MockServer, Reply};
    use bellows_model::{Kind, ObjectKey, ObjectVersion};

    #[tokio::test]
    async fn a_write_goes_to_the_version_that_was_read_and_yields_to_a_later_change() {
        let version = ObjectVersion {
            api_version: "autoscaling.x-k8s.io/v1beta1".into(),
            resource_version: "7".into(),
            ..ObjectVersion::default()
        };
        let key = ObjectKey::new("ml", "job");
        let update =
            StatusUpdate { kind: Kind::ProvisioningRequest, key, version, conditions: Vec::new(), buffer: None };
        assert_eq!(patch_for(&update), json!({"metadata": {"resourceVersion": "7"}, "status": {"conditions": []}}));

        let gone = [Reply::status(404, "NotFound"), Reply::list(8, [])];
        let server = MockServer::new(
            [Reply::status(409, "Conflict")].into_iter().chain(gone).chain([Reply::status(422, "Invalid")]),
        );
        let api = KubeApi(server.client());
        assert_eq!(write(&api, &update).await.unwrap(), StatusWrite::Outdated);
        assert_eq!(write(&api, &update).await.unwrap(), StatusWrite::Outdated);
        assert_eq!(write(&api, &update).await.unwrap_err().status, Some(422));
        let path = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/ml/provisioningrequests/job/status";
        assert!(server.requests()[0].uri.starts_with(path));
    }
}
