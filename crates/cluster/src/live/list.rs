//! Consistent lists, fetched a page at a time.

use super::requests::{retry_read, send};
use super::watch_event::read_object;
use super::{ApiError, ListScope, WatchEvent};
use bellows_model::{Kind, ObjectKey};
use kube::Client;
use kube::api::ListParams;
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;

/// Longer than the API server's default request timeout of 60s, so that its own error arrives first.
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);

/// Bounds how much undecoded text is held at a time.
const PAGE_SIZE: u32 = 1000;

/// The pages of one list. All of them show the cluster at the same resource version.
pub(super) struct Pages<'a> {
    client: &'a Client,
    scope: &'a ListScope,
    /// The parameters of the next request. `None` after the last page.
    next: Option<ListParams>,
    /// The list's resource version, from which a watch can start. Empty before the first page.
    version: String,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, scope: &'a ListScope) -> Self {
        // With a field selector the server would scan until it has a full page, so a limit saves nothing.
        let limit = if scope.field.is_none() { Some(PAGE_SIZE) } else { None };
        let first = ListParams { field_selector: scope.field_selector(), limit, ..ListParams::default() };
        Self { client, scope, next: Some(first), version: String::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Page>, ApiError> {
        let Some(params) = self.next.take() else { return Ok(None) };
        let page = Page::fetch(self.client, self.scope, &params).await?;
        let metadata = page.metadata()?;
        self.version = metadata.resource_version;
        if let Some(token) = metadata.r#continue
            && !token.is_empty()
        {
            self.next = Some(params.continue_token(&token));
        }
        Ok(Some(page))
    }
}

/// One response to a list request, not yet parsed.
pub(super) struct Page {
    text: String,
    action: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMeta {
    pub resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ListMeta,
}

#[derive(Deserialize)]
struct ItemsOnly<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Page {
    pub async fn fetch(client: &Client, scope: &ListScope, params: &ListParams) -> Result<Self, ApiError> {
        let action = scope.action("list");
        let text = retry_read(|| send(client, &action, scope.collection().list(params), PAGE_TIMEOUT)).await?;
        Ok(Self { text, action })
    }

    pub fn metadata(&self) -> Result<ListMeta, ApiError> {
        // The server writes the metadata before the items. Parsing only that part lets the request for the next
        // page go out before this one is decoded.
        if let Some((head, _)) = self.text.split_once(",\"items\":")
            && let Ok(list) = serde_json::from_str::<MetadataOnly>(&format!("{head}}}"))
        {
            return Ok(list.metadata);
        }
        Ok(self.parse::<MetadataOnly>()?.metadata)
    }

    /// The JSON of each object.
    pub fn items(&self) -> Result<impl Iterator<Item = &[u8]>, ApiError> {
        let items = self.parse::<ItemsOnly>()?.items.unwrap_or_default();
        Ok(items.into_iter().map(|item| item.get().as_bytes()))
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_str(&self.text).map_err(|_| ApiError::without_status(&self.action, "the answer is not a list"))
    }

    fn decode(self, kind: Kind) -> Result<DecodedPage, ApiError> {
        let mut page = DecodedPage::default();
        for json in self.items()? {
            if let Some(object) = read_object(kind, json) {
                page.keys.push(object.identity.key);
                page.events.push(object.event);
            }
        }
        Ok(page)
    }
}

#[derive(Default)]
struct DecodedPage {
    keys: Vec<ObjectKey>,
    events: Vec<WatchEvent>,
}

/// A list as [`WatchEvent`]s: call `next_page` until it returns `None`, and then `finish`.
pub(super) struct EventList<'a> {
    pages: Pages<'a>,
    /// Fetched and not yet decoded. `None` once every page has been returned.
    fetched: Option<Page>,
    /// The objects in the pages returned so far, those that could not be decoded too.
    keys: FxHashSet<ObjectKey>,
}

impl<'a> EventList<'a> {
    pub async fn start(client: &'a Client, scope: &'a ListScope) -> Result<Self, ApiError> {
        let mut pages = Pages::new(client, scope);
        let fetched = pages.next().await?;
        Ok(Self { pages, fetched, keys: FxHashSet::default() })
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<WatchEvent>>, ApiError> {
        let Some(page) = self.fetched.take() else { return Ok(None) };
        let scope = self.pages.scope;
        let kind = scope.kind;
        // The server encodes the next page while this one is decoded.
        let decoding = tokio::task::spawn_blocking(move || page.decode(kind));
        self.fetched = self.pages.next().await?;
        let decoded = decoding.await.map_err(|error| ApiError::without_status(&scope.action("list"), error))??;
        self.keys.extend(decoded.keys);
        Ok(Some(decoded.events))
    }

    pub fn version(&self) -> &str {
        &self.pages.version
    }

    /// The events that end a list.
    pub fn finish(self) -> Vec<WatchEvent> {
        vec![WatchEvent::Listed(self.keys), WatchEvent::Progress(self.pages.version)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_whichever_of_its_fields_comes_first() {
        let metadata = r#""metadata":{"resourceVersion":"7","continue":"more"}"#;
        let items = r#""items":[{"a":1,"items":2},{}]"#;
        for text in [format!("{{{metadata},{items}}}"), format!(r#"{{"kind":"PodList",{items},{metadata}}}"#)] {
            let page = Page { text, action: "list pods".into() };
            assert_eq!(page.metadata().unwrap().r#continue.as_deref(), Some("more"));
            assert_eq!(page.items().unwrap().count(), 2);
        }
        let cut_off = Page { text: format!(r#"{{{metadata},"items":[{{}}"#), action: "list pods".into() };
        assert!(cut_off.items().is_err());
    }
}
