//! Decodes the documents and list items of a file into the store. Both the JSON and the YAML reader feed it JSON.

use super::type_meta::{DocumentKind, TypeMeta};
use super::{Manifest, ParseError, Position, saved};
use crate::wire::{DecodeError, Parsed, Text, decode_first, first_value, value_length, without_position};
use bellows_model::Store;
use serde_json::value::RawValue;

/// Items that have no kind of their own are buffered until their list's kind has been read. This bounds that memory.
const MAX_BUFFERED_BYTES: usize = 2 << 30;
/// Counted for each buffered item besides its text, so that the bound holds for a flood of tiny items too.
const BUFFERED_ITEM_OVERHEAD: usize = 64;
/// Lists within lists are read by recursion, and each level parses its content again.
const MAX_LIST_NESTING: usize = 8;

const NO_KIND: &str = "expected a Kubernetes object, but this has no kind";

/// Why a list item could not be loaded.
pub(super) enum ItemError {
    /// Its position is relative to the item.
    Syntax(serde_json::Error),
    Invalid(String),
}

impl From<serde_json::Error> for ItemError {
    fn from(error: serde_json::Error) -> Self {
        Self::Syntax(error)
    }
}

impl From<DecodeError> for ItemError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Syntax(error) => Self::Syntax(error),
            invalid => Self::Invalid(invalid.to_string()),
        }
    }
}

impl ItemError {
    pub fn at(self, position: Position) -> ParseError {
        match self {
            Self::Syntax(error) => ParseError::at(position, without_position(&error)),
            Self::Invalid(cause) => ParseError::at(position, cause),
        }
    }
}

/// A top-level mapping that is being read: an object, or a list whose items are loaded as they are read.
#[derive(Default)]
pub(super) struct Document {
    /// Its fields other than `items`, as a JSON object without the closing brace. Empty before the first field.
    fields: Vec<u8>,
    /// What the fields so far say. They come in any order, so the kind may be unknown until the end.
    type_meta: TypeMeta,
    /// The items whose kind was not known when they were read.
    buffered: Vec<BufferedItem>,
    buffered_bytes: usize,
    has_items: bool,
}

struct BufferedItem {
    json: Vec<u8>,
    position: Position,
}

impl Document {
    pub fn add_field(&mut self, key: &str, json: &[u8]) {
        let text = || serde_json::from_slice::<Text>(json).ok().and_then(Text::non_empty);
        match key {
            "kind" => self.type_meta.kind = text(),
            "apiVersion" => self.type_meta.api_version = text(),
            "metadata" => self.type_meta.has_metadata = true,
            _ => {}
        }
        self.fields.push(if self.fields.is_empty() { b'{' } else { b',' });
        self.fields.extend(serde_json::Value::from(key).to_string().bytes());
        self.fields.push(b':');
        self.fields.extend_from_slice(json);
    }

    /// `None` as long as no `kind` has been read.
    pub fn kind(&self) -> Option<DocumentKind> {
        self.type_meta.document_kind()
    }

    /// How the item at the start of `json` is to be read. `None` if neither it nor the list has said so yet.
    pub fn kind_of_item(&self, json: &[u8]) -> Option<DocumentKind> {
        match self.kind() {
            Some(DocumentKind::List(Some(kind))) => Some(DocumentKind::Object(kind)),
            Some(DocumentKind::SavedSnapshot) => Some(DocumentKind::SavedSnapshot),
            Some(DocumentKind::Other | DocumentKind::Object(_)) => Some(DocumentKind::Other),
            Some(DocumentKind::List(None)) | None => TypeMeta::of(json).document_kind(),
        }
    }

    pub fn begin_items(&mut self) {
        self.has_items = true;
    }

    /// The length of its fields other than `items`.
    pub fn size(&self) -> usize {
        self.fields.len()
    }
}

/// Receives the documents of one file.
pub(super) struct Loader<'a> {
    store: &'a mut Store,
    /// Documents that are clearly not Kubernetes objects are skipped, and are no error.
    skip_non_kubernetes: bool,
    pub objects_seen: usize,
    /// Those of `objects_seen` that are whole documents of a kind that Bellows does not read.
    pub documents_skipped: usize,
    /// A list in a folder had objects of which neither it nor they say the kind.
    pub has_skipped_items_without_kind: bool,
    /// A saved snapshot's fields other than its items, as JSON.
    pub saved: Option<Vec<u8>>,
    /// Where this is set, objects of every kind are collected here as they are, and none is decoded.
    pub manifests: Option<Vec<Manifest>>,
}

impl<'a> Loader<'a> {
    pub fn new(store: &'a mut Store, skip_non_kubernetes: bool) -> Self {
        Self {
            store,
            skip_non_kubernetes,
            objects_seen: 0,
            documents_skipped: 0,
            has_skipped_items_without_kind: false,
            saved: None,
            manifests: None,
        }
    }

    /// Whether the content of such a document plays a part, so that a flaw in it matters.
    pub fn reads(&self, kind: DocumentKind) -> bool {
        self.manifests.is_some() || !matches!(kind, DocumentKind::Other)
    }

    /// Loads the list item at the start of `json`, and returns its length. `position` is costly, and seldom needed.
    pub fn load_item(
        &mut self,
        list: &mut Document,
        json: &[u8],
        position: impl FnOnce() -> Position,
    ) -> Result<usize, ItemError> {
        if let Some(DocumentKind::SavedSnapshot) = list.kind() {
            saved::check_version(list.type_meta.api_version.as_deref()).map_err(ItemError::Invalid)?;
            return saved::load_item(json, self.store);
        }
        if let Some(item_kind) = list.kind_of_item(json) {
            return self.load(item_kind, json, 0);
        }
        let length = value_length(json)?;
        list.buffered_bytes += length + BUFFERED_ITEM_OVERHEAD;
        if list.buffered_bytes > MAX_BUFFERED_BYTES {
            return Err(ItemError::Invalid(
                "more than 2 GiB of items have no kind; put the list's kind before them".into(),
            ));
        }
        list.buffered.push(BufferedItem { json: json[..length].to_vec(), position: position() });
        Ok(length)
    }

    /// Loads the value at the start of `json`, and returns its length.
    fn load(&mut self, document_kind: DocumentKind, json: &[u8], nesting: usize) -> Result<usize, ItemError> {
        #[derive(serde::Deserialize)]
        struct NestedList<'a> {
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        self.objects_seen += 1;
        if let Some(manifests) = &mut self.manifests
            && matches!(document_kind, DocumentKind::Other | DocumentKind::Object(_))
        {
            let Parsed { value: mut manifest, length } = first_value::<Manifest>(json)?;
            // The items of a typed list have no `kind` of their own.
            if let DocumentKind::Object(kind) = document_kind
                && let Some(fields) = manifest.as_object_mut()
            {
                fields.insert("kind".into(), kind.api().kind.into());
            }
            manifests.push(manifest);
            return Ok(length);
        }
        match document_kind {
            DocumentKind::SavedSnapshot => {
                Err(ItemError::Invalid("a saved snapshot cannot be an item of a list".into()))
            }
            DocumentKind::Other => Ok(value_length(json)?),
            _ if json.trim_ascii_start().starts_with(b"null") => Ok(value_length(json)?),
            DocumentKind::Object(kind) => {
                let decoded = decode_first(kind, json)?;
                if let Some(object) = decoded.object {
                    self.store.apply(object);
                }
                Ok(decoded.length)
            }
            DocumentKind::List(_) if nesting == MAX_LIST_NESTING => {
                Err(ItemError::Invalid(format!("lists are nested more than {MAX_LIST_NESTING} deep")))
            }
            DocumentKind::List(shared_kind) => {
                let Parsed { value: list, length } = first_value::<NestedList>(json)?;
                for item in list.items.unwrap_or_default() {
                    let item = item.get().as_bytes();
                    let item_kind = match shared_kind {
                        Some(kind) => DocumentKind::Object(kind),
                        None => TypeMeta::of(item).document_kind().ok_or_else(|| ItemError::Invalid(NO_KIND.into()))?,
                    };
                    self.load(item_kind, item, nesting + 1)?;
                }
                Ok(length)
            }
        }
    }

    /// Loads what had to wait for the end of a document: the document itself, or its buffered items.
    pub fn finish(&mut self, mut document: Document, start: Position) -> Result<(), ParseError> {
        match document.type_meta.document_kind() {
            Some(DocumentKind::SavedSnapshot) => {
                let api_version = document.type_meta.api_version.as_deref();
                saved::check_version(api_version).map_err(|cause| ParseError::at(start, cause))?;
                for item in document.buffered {
                    saved::load_item(&item.json, self.store).map_err(|error| error.at(item.position))?;
                }
                document.fields.push(b'}');
                self.saved = Some(document.fields);
                self.objects_seen += 1;
            }
            Some(DocumentKind::Other) if self.manifests.is_none() => {
                self.objects_seen += 1;
                self.documents_skipped += 1;
            }
            Some(document_kind @ (DocumentKind::Object(_) | DocumentKind::Other)) => {
                document.fields.push(b'}');
                self.load(document_kind, &document.fields, 0).map_err(|error| error.at(start))?;
            }
            Some(DocumentKind::List(Some(kind))) => {
                self.objects_seen += 1;
                for item in document.buffered {
                    self.load(DocumentKind::Object(kind), &item.json, 0).map_err(|error| error.at(item.position))?;
                }
            }
            Some(DocumentKind::List(None)) => {
                self.objects_seen += 1;
                self.check_items_without_kind(&document.buffered)?;
            }
            None if document.has_items => self.check_items_without_kind(&document.buffered)?,
            None => self.check_without_kind(&document.type_meta, &document.fields, start)?,
        }
        Ok(())
    }

    /// Go's typed clients leave the kind out of what they list, and support bundles have such lists.
    fn check_items_without_kind(&mut self, items: &[BufferedItem]) -> Result<(), ParseError> {
        for item in items {
            let type_meta = TypeMeta::of(&item.json);
            if is_custom_resource_definition(&item.json) {
                self.objects_seen += 1;
            } else if self.skip_non_kubernetes && type_meta.has_metadata && self.manifests.is_none() {
                self.has_skipped_items_without_kind = true;
            } else {
                self.check_without_kind(&type_meta, &item.json, item.position)?;
            }
        }
        Ok(())
    }

    /// A value without a kind is an error, unless it is empty or may be skipped.
    fn check_without_kind(&self, type_meta: &TypeMeta, json: &[u8], position: Position) -> Result<(), ParseError> {
        let is_empty = matches!(json.trim_ascii(), b"" | b"{}" | b"null");
        if is_empty || (self.skip_non_kubernetes && !type_meta.has_metadata) {
            return Ok(());
        }
        Err(ParseError::at(position, NO_KIND))
    }

    /// For a document that is plain text, such as an error message saved in place of kubectl's output.
    pub fn check_plain_text(&self, position: Position) -> Result<(), ParseError> {
        if self.skip_non_kubernetes {
            return Ok(());
        }
        Err(ParseError::at(position, "expected a Kubernetes object, found plain text"))
    }
}

/// No kind that Bellows reads has these fields.
fn is_custom_resource_definition(json: &[u8]) -> bool {
    serde_json::from_slice::<Manifest>(json)
        .is_ok_and(|object| object["spec"]["group"].is_string() && object["spec"]["names"].is_object())
}
