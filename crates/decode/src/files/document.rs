//! Makes objects out of a document's parts, whichever format they came from.

use super::{Manifest, Place, Problem, saved};
use crate::wire::{DecodeError, Text, decode_first, first_value, without_position};
use bellows_model::{Kind, Store, Str};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Items whose kind comes only after them have to be held until it does.
const MAX_HELD_BYTES: usize = 2 << 30;
const MAX_LIST_NESTING: usize = 8;

/// What an object says it is.
#[derive(Clone, Debug, Default)]
struct TypeMeta {
    api_version: Option<Str>,
    kind: Option<Str>,
    has_metadata: bool,
}

enum Meaning {
    Object(Kind),
    /// With the kind of its items, if they share one.
    List(Option<Kind>),
    /// What `bellows snapshot` wrote.
    Saved,
    /// Something that plays no part, or a list of such things.
    Other,
}

impl TypeMeta {
    /// Reads no further than it must, which is usually the first two fields.
    fn of(json: &[u8]) -> Self {
        let mut found = Self::default();
        // Stopping early is an error to serde, and real errors come up again when the object is read.
        let _ = serde_json::Deserializer::from_slice(json).deserialize_map(&mut found);
        found
    }

    fn meaning(&self) -> Option<Meaning> {
        let name = self.kind.as_ref()?;
        let group = self.api_version.as_ref().map(|version| version.split_once('/').map_or("", |(group, _)| group));
        if name == saved::KIND && group == Some("bellows.dev") {
            return Some(Meaning::Saved);
        }
        // Custom resources reuse names such as Node and Job.
        let known = |name: &str| Kind::named(name).filter(|kind| group.is_none_or(|group| group == kind.api().group));
        Some(match (known(name), name.strip_suffix("List")) {
            (Some(kind), _) => Meaning::Object(kind),
            (_, Some("")) => Meaning::List(None),
            (_, item) => item.and_then(known).map_or(Meaning::Other, |kind| Meaning::List(Some(kind))),
        })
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
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Err(de::Error::custom(""))
    }
}

/// Why an item was not taken.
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
    pub fn at(self, place: Place) -> Problem {
        match self {
            Self::Syntax(error) => Problem::at(place, without_position(&error)),
            Self::Invalid(cause) => Problem::at(place, cause),
        }
    }
}

/// A top-level mapping that is being read: an object, or a list whose items stream past.
#[derive(Default)]
pub(super) struct Document {
    /// Its fields other than `items`, as the inside of a JSON object.
    fields: Vec<u8>,
    type_meta: TypeMeta,
    held: Vec<(Vec<u8>, Place)>,
    held_bytes: usize,
    has_items: bool,
}

impl Document {
    pub fn field(&mut self, key: &str, json: &[u8]) {
        let text = || serde_json::from_slice::<Text>(json).ok().and_then(Text::non_empty);
        match key {
            "kind" => self.type_meta.kind = text(),
            "apiVersion" => self.type_meta.api_version = text(),
            _ => self.type_meta.has_metadata |= key == "metadata",
        }
        self.fields.push(if self.fields.is_empty() { b'{' } else { b',' });
        self.fields.extend(serde_json::Value::from(key).to_string().bytes().chain([b':']));
        self.fields.extend_from_slice(json);
    }

    pub fn begin_items(&mut self) {
        self.has_items = true;
    }

    pub fn size(&self) -> usize {
        self.fields.len()
    }
}

pub(super) struct Loader<'a> {
    store: &'a mut Store,
    /// Documents that are plainly not Kubernetes objects are skipped, not refused.
    tolerates_strangers: bool,
    pub objects_seen: usize,
    /// A saved snapshot's fields other than its items, as JSON.
    pub saved: Option<Vec<u8>>,
    /// Where this is set, objects of every kind are collected here as they are, and none is decoded.
    pub manifests: Option<Vec<Manifest>>,
}

impl<'a> Loader<'a> {
    pub fn new(store: &'a mut Store, tolerates_strangers: bool) -> Self {
        Self { store, tolerates_strangers, objects_seen: 0, saved: None, manifests: None }
    }

    /// Takes the list item at the start of `json`, and returns its length.
    pub fn item(
        &mut self,
        list: &mut Document,
        json: &[u8],
        place: impl FnOnce() -> Place,
    ) -> Result<usize, ItemError> {
        let meaning = match list.type_meta.meaning() {
            Some(Meaning::List(Some(kind))) => Some(Meaning::Object(kind)),
            Some(Meaning::Saved) => {
                saved::check_version(list.type_meta.api_version.as_deref()).map_err(ItemError::Invalid)?;
                return saved::take(json, self.store);
            }
            Some(Meaning::Other | Meaning::Object(_)) => Some(Meaning::Other),
            Some(Meaning::List(None)) | None => TypeMeta::of(json).meaning(),
        };
        if let Some(meaning) = meaning {
            return self.take(meaning, json, 0);
        }
        let (_, length) = first_value::<IgnoredAny>(json)?;
        list.held_bytes += length + 64;
        if list.held_bytes > MAX_HELD_BYTES {
            return Err(ItemError::Invalid(
                "more than 2 GiB of items have no kind; put the list's kind before them".into(),
            ));
        }
        list.held.push((json[..length].to_vec(), place()));
        Ok(length)
    }

    fn take(&mut self, meaning: Meaning, json: &[u8], nesting: usize) -> Result<usize, ItemError> {
        #[derive(serde::Deserialize)]
        struct Nested<'a> {
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        self.objects_seen += 1;
        if let (Some(manifests), Meaning::Other | Meaning::Object(_)) = (&mut self.manifests, &meaning) {
            let (mut object, length) = first_value::<Manifest>(json)?;
            // The items of a typed list do not say what they are.
            if let (Meaning::Object(kind), Some(fields)) = (meaning, object.as_object_mut()) {
                fields.insert("kind".into(), kind.api().kind.into());
            }
            manifests.push(object);
            return Ok(length);
        }
        match meaning {
            Meaning::Saved => Err(ItemError::Invalid("a saved snapshot cannot be an item of a list".into())),
            Meaning::Other => Ok(first_value::<IgnoredAny>(json)?.1),
            _ if json.trim_ascii_start().starts_with(b"null") => Ok(first_value::<IgnoredAny>(json)?.1),
            Meaning::Object(kind) => {
                let decoded = decode_first(kind, json)?;
                decoded.object.into_iter().for_each(|object| self.store.apply(object));
                Ok(decoded.length)
            }
            Meaning::List(_) if nesting == MAX_LIST_NESTING => {
                Err(ItemError::Invalid(format!("lists are nested more than {MAX_LIST_NESTING} deep")))
            }
            Meaning::List(kind) => {
                let (list, length) = first_value::<Nested>(json)?;
                for item in list.items.into_iter().flatten().map(|item| item.get().as_bytes()) {
                    let meaning = kind.map(Meaning::Object).or_else(|| TypeMeta::of(item).meaning());
                    self.take(meaning.ok_or(ItemError::Invalid(NO_KIND.into()))?, item, nesting + 1)?;
                }
                Ok(length)
            }
        }
    }

    pub fn finish(&mut self, mut document: Document, start: Place) -> Result<(), Problem> {
        match document.type_meta.meaning() {
            Some(Meaning::Saved) => {
                saved::check_version(document.type_meta.api_version.as_deref()).map_err(|it| Problem::at(start, it))?;
                for (json, place) in document.held {
                    saved::take(&json, self.store).map_err(|error| error.at(place))?;
                }
                document.fields.push(b'}');
                self.saved = Some(document.fields);
                self.objects_seen += 1;
            }
            Some(Meaning::Other) if self.manifests.is_none() => self.objects_seen += 1,
            Some(meaning @ (Meaning::Object(_) | Meaning::Other)) => {
                document.fields.push(b'}');
                self.take(meaning, &document.fields, 0).map_err(|error| error.at(start))?;
            }
            Some(Meaning::List(Some(kind))) => {
                self.objects_seen += 1;
                for (json, place) in document.held {
                    self.take(Meaning::Object(kind), &json, 0).map_err(|error| error.at(place))?;
                }
            }
            Some(Meaning::List(None)) => {
                self.objects_seen += 1;
                document.held.iter().try_for_each(|(json, place)| self.kindless(&TypeMeta::of(json), json, *place))?;
            }
            None if document.has_items => {
                document.held.iter().try_for_each(|(json, place)| self.kindless(&TypeMeta::of(json), json, *place))?;
            }
            None => self.kindless(&document.type_meta, &document.fields, start)?,
        }
        Ok(())
    }

    fn kindless(&self, type_meta: &TypeMeta, json: &[u8], place: Place) -> Result<(), Problem> {
        let is_empty = matches!(json.trim_ascii(), b"" | b"{}" | b"null");
        if is_empty || (self.tolerates_strangers && !type_meta.has_metadata) {
            return Ok(());
        }
        Err(Problem::at(place, NO_KIND))
    }

    /// For a document that is plain text, such as an error message saved in place of the output.
    pub fn stray_text(&self, place: Place) -> Result<(), Problem> {
        if self.tolerates_strangers {
            Ok(())
        } else {
            Err(Problem::at(place, "expected a Kubernetes object, found plain text"))
        }
    }
}

const NO_KIND: &str = "expected a Kubernetes object, but this has no kind";
