//! Which objects a list or a watch is about, and the URL that goes with them.

use bellows_model::{Kind, ObjectKey, Str};
use kube::core::Request;

/// A set of objects that can be listed or watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListScope {
    pub kind: Kind,
    /// `None` for all namespaces, and for a cluster-scoped kind.
    pub namespace: Option<Str>,
    /// A field selector: a field and the value that it must have.
    pub field: Option<(&'static str, Str)>,
    /// One of the kind's [`Kind::versions`].
    pub version: &'static str,
}

impl ListScope {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, field: None, version: kind.version() }
    }

    /// The server answers this with a lookup of one key, whatever the size of the cluster.
    pub fn one(kind: Kind, key: &ObjectKey) -> Self {
        let namespace = if kind.api().namespaced { Some(key.namespace.clone()) } else { None };
        Self { namespace, field: Some(("metadata.name", key.name.clone())), ..Self::all(kind) }
    }

    /// The pods bound to `node`. The empty name selects the pods that are not bound.
    ///
    /// Only those pods are sent. The server finds them in an index where it serves consistent reads from its
    /// watch cache, and otherwise has to scan the pods in etcd, as it does for `kubectl drain`.
    pub fn pods_on(node: &str) -> Self {
        Self { field: Some(("spec.nodeName", node.into())), ..Self::all(Kind::Pod) }
    }

    /// Moves on to the kind's next API version. After the last it goes back to the first, and returns false.
    pub(super) fn try_next_version(&mut self) -> bool {
        let mut later = self.kind.versions().iter().skip_while(|version| **version != self.version).skip(1);
        let next = later.next().copied();
        self.version = next.unwrap_or(self.kind.version());
        next.is_some()
    }

    /// Builds requests on the collection that holds these objects.
    pub(super) fn collection(&self) -> Request {
        let api = self.kind.api();
        let root = if api.group.is_empty() { "api" } else { "apis" };
        let mut path = format!("/{root}/{}", self.kind.api_version_at(self.version));
        if let Some(namespace) = &self.namespace {
            path = format!("{path}/namespaces/{namespace}");
        }
        Request::new(format!("{path}/{}", api.plural))
    }

    pub(super) fn field_selector(&self) -> Option<String> {
        self.field.as_ref().map(|(field, value)| format!("{field}={value}"))
    }

    /// How an error message names a request, such as "list pods".
    pub(super) fn action(&self, verb: &str) -> String {
        format!("{verb} {}", self.kind.api().plural)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_the_group_version_and_namespace_of_its_kind() {
        let key = ObjectKey::new("shop", "db");
        assert_eq!(ListScope::one(Kind::Node, &key).collection().url_path, "/api/v1/nodes");
        assert_eq!(ListScope::all(Kind::CSINode).collection().url_path, "/apis/storage.k8s.io/v1/csinodes");
        assert_eq!(ListScope::one(Kind::Job, &key).collection().url_path, "/apis/batch/v1/namespaces/shop/jobs");
    }
}
