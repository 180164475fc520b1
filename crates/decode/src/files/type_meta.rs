//! Tells from a document's `apiVersion` and `kind` how it is to be read.

use super::saved;
use crate::wire::Text;
use bellows_model::{Kind, Str};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Clone, Debug, Default)]
pub(super) struct TypeMeta {
    pub api_version: Option<Str>,
    pub kind: Option<Str>,
    /// A document with `metadata` and no kind is a damaged Kubernetes object, and not some other file.
    pub has_metadata: bool,
}

#[derive(Clone, Copy)]
pub(super) enum DocumentKind {
    Object(Kind),
    /// A typed list such as `PodList`, with the kind of its items, or a plain `List`, whose items each have their own.
    List(Option<Kind>),
    /// What `bellows snapshot` wrote.
    SavedSnapshot,
    /// A kind that Bellows does not read, or a list of such objects.
    Other,
}

impl TypeMeta {
    /// Reads no further than it must, which is usually the first two fields.
    pub fn of(json: &[u8]) -> Self {
        let mut found = Self::default();
        // Stopping early is an error to serde, and real errors come up again when the object is read.
        let _ = serde_json::Deserializer::from_slice(json).deserialize_map(&mut found);
        found
    }

    /// `None` if there is no `kind`.
    pub fn document_kind(&self) -> Option<DocumentKind> {
        let name = self.kind.as_ref()?;
        if name == saved::KIND && self.group() == Some("bellows.dev") {
            return Some(DocumentKind::SavedSnapshot);
        }
        if let Some(kind) = self.known_kind(name) {
            return Some(DocumentKind::Object(kind));
        }
        if name == "List" {
            return Some(DocumentKind::List(None));
        }
        match name.strip_suffix("List").and_then(|item_name| self.known_kind(item_name)) {
            Some(kind) => Some(DocumentKind::List(Some(kind))),
            None => Some(DocumentKind::Other),
        }
    }

    /// Empty for the core group, and `None` if there is no `apiVersion`.
    fn group(&self) -> Option<&str> {
        let api_version = self.api_version.as_ref()?;
        Some(api_version.split_once('/').map_or("", |(group, _)| group))
    }

    /// The API group has to match too, because custom resources reuse names such as Node and Job.
    /// The name's case is ignored, so that a hand-written `kind: pod` is not skipped as some other kind.
    fn known_kind(&self, name: &str) -> Option<Kind> {
        let mut named = Kind::ALL.iter().copied().filter(|kind| kind.api().kind.eq_ignore_ascii_case(name));
        named.find(|kind| self.group().is_none_or(|group| group == kind.api().group))
    }
}

impl<'de> Visitor<'de> for &mut TypeMeta {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while self.kind.is_none() || self.api_version.is_none() {
            let Some(key) = map.next_key::<Text>()? else { return Ok(()) };
            self.has_metadata |= &*key == "metadata";
            match &*key {
                "kind" => self.kind = map.next_value::<Text>()?.non_empty(),
                "apiVersion" => self.api_version = map.next_value::<Text>()?.non_empty(),
                _ => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        // Both are known, and an error is the only way to make serde stop.
        Err(de::Error::custom(""))
    }
}
