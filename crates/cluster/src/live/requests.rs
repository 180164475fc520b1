//! Raw requests. kube's typed calls would fail a whole page for one odd object, and log its body.

use super::ApiError;
use bellows_model::{Kind, ObjectKey, Str};
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const PAGE_SIZE: u32 = 1000;

/// A set of objects that can be listed or watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListScope {
    pub kind: Kind,
    pub namespace: Option<Str>,
    /// A field and the value that it must have.
    pub field: Option<(&'static str, Str)>,
}

impl ListScope {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, field: None }
    }

    pub fn one(kind: Kind, key: &ObjectKey) -> Self {
        let namespace = kind.api().namespaced.then(|| key.namespace.clone());
        Self { kind, namespace, field: Some(("metadata.name", key.name.clone())) }
    }

    /// With the empty name, the pods that are not bound.
    pub fn pods_on(node: &str) -> Self {
        Self { field: Some(("spec.nodeName", node.into())), ..Self::all(Kind::Pod) }
    }

    pub(super) fn request(&self) -> Request {
        let api = self.kind.api();
        let root = if api.group.is_empty() { "/api/v1".to_owned() } else { format!("/apis/{}/v1", api.group) };
        let namespace = self.namespace.as_ref().map(|it| format!("/namespaces/{it}")).unwrap_or_default();
        Request::new(format!("{root}{namespace}/{}", api.plural))
    }

    pub(super) fn field_selector(&self) -> Option<String> {
        self.field.as_ref().map(|(field, value)| format!("{field}={value}"))
    }

    pub(super) fn action(&self, verb: &str) -> String {
        format!("{verb} {}", self.kind.api().plural)
    }
}

impl ApiError {
    pub(super) fn other(action: &str, cause: impl ToString) -> Self {
        Self { action: action.into(), cause: cause.to_string(), status: None }
    }

    fn from_kube(action: &str, error: kube::Error) -> Self {
        if let kube::Error::Api(status) = &error {
            return Self {
                action: action.into(),
                cause: status.message.chars().take(500).collect(),
                status: Some(status.code),
            };
        }
        let innermost = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        Self::other(action, innermost.map(ToString::to_string).unwrap_or_default())
    }
}

pub(super) async fn within<T>(
    action: &str,
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(|error| ApiError::from_kube(action, error)),
        Err(_) => Err(ApiError::other(action, format!("no answer within {}s", limit.as_secs()))),
    }
}

pub(super) type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

pub(super) async fn send(client: &Client, action: &str, request: Built, limit: Duration) -> Result<String, ApiError> {
    within(action, limit, client.request_text(request.map_err(|error| ApiError::other(action, error))?)).await
}

/// A consistent list, fetched a page at a time.
pub(super) struct Pages<'a> {
    client: &'a Client,
    scope: &'a ListScope,
    /// `None` after the last page.
    next: Option<ListParams>,
    /// Where a watch can pick up.
    pub version: String,
}

pub(super) struct Page {
    text: String,
    action: String,
}

#[derive(Deserialize)]
struct Head {
    metadata: PageMeta,
}

#[derive(Deserialize)]
struct Items<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: Option<String>,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, scope: &'a ListScope) -> Self {
        // With a field selector the server would scan for a full page anyway.
        let limit = scope.field.is_none().then_some(PAGE_SIZE);
        let first = ListParams { field_selector: scope.field_selector(), limit, ..ListParams::default() };
        Self { client, scope, next: Some(first), version: String::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Page>, ApiError> {
        let Some(params) = self.next.take() else { return Ok(None) };
        let action = self.scope.action("list");
        let text = send(self.client, &action, self.scope.request().list(&params), PAGE_TIMEOUT).await?;
        let page = Page { text, action };
        let metadata = page.metadata()?;
        self.version = metadata.resource_version;
        self.next = metadata.r#continue.filter(|token| !token.is_empty()).map(|token| params.continue_token(&token));
        Ok(Some(page))
    }
}

impl Page {
    /// The server puts it before the items, so the next page can be asked for before this one is parsed.
    fn metadata(&self) -> Result<PageMeta, ApiError> {
        let head = self.text.split_once(",\"items\":").map(|(head, _)| format!("{head}}}"));
        let head = head.and_then(|head| serde_json::from_str::<Head>(&head).ok());
        Ok(head.map_or_else(|| self.parse(), Ok)?.metadata)
    }

    pub fn items(&self) -> Result<impl Iterator<Item = &[u8]>, ApiError> {
        Ok(self.parse::<Items>()?.items.into_iter().flatten().map(|item| item.get().as_bytes()))
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_str(&self.text).map_err(|_| ApiError::other(&self.action, "the answer is not a list"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_whichever_of_its_fields_comes_first() {
        let (metadata, items) =
            (r#""metadata":{"resourceVersion":"7","continue":"more"}"#, r#""items":[{"a":1,"items":2},{}]"#);
        for text in [format!("{{{metadata},{items}}}"), format!(r#"{{"kind":"PodList",{items},{metadata}}}"#)] {
            let page = Page { text, action: "list pods".into() };
            assert_eq!(page.metadata().unwrap().r#continue.as_deref(), Some("more"));
            assert_eq!(page.items().unwrap().count(), 2);
        }
        let cut_off = Page { text: format!(r#"{{{metadata},"items":[{{}}"#), action: "list pods".into() };
        assert!(cut_off.items().is_err());
    }
}
