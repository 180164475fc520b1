//! Lenient field types. Hand-written manifests have numbers in place of strings and null in place of an absent
//! field, and the YAML reader passes every scalar on as a string.

use bellows_model::{Labels, Milli, ResourceList, Resources, Str, Timestamp, quantity};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, Visitor};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

/// Any scalar, as text. Null is the empty string.
#[derive(Clone, Debug, Default)]
pub(crate) struct Text(pub Str);

impl Text {
    pub fn non_empty(self) -> Option<Str> {
        if self.0.is_empty() { None } else { Some(self.0) }
    }

    /// For a condition's status, which an unquoted `True` turns into a boolean.
    pub fn is_true(&self) -> bool {
        self.eq_ignore_ascii_case("true")
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E>(self, value: &str) -> Result<Text, E> {
        Ok(Text(value.into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Text, E> {
        Ok(Text(value.to_string().into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Text, E> {
        Ok(Text(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Text, E> {
        Ok(Text(value.to_string().into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Text, E> {
        Ok(Text(value.to_string().into()))
    }

    fn visit_unit<E>(self) -> Result<Text, E> {
        Ok(Text::default())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

/// Reads a scalar as text and then parses it. Null and the empty string are `None`.
fn parse_scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, D::Error> {
    let text = Text::deserialize(deserializer)?;
    if text.is_empty() {
        return Ok(None);
    }
    match parse(text.trim()) {
        Some(value) => Ok(Some(value)),
        None => Err(de::Error::custom(format!("{:?} is not {expected}", &*text))),
    }
}

/// An integer, which may be written as `3.0` or `"3"`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Number<T>(pub Option<T>);

impl<'de, T: std::str::FromStr> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_scalar(deserializer, "a whole number in range", |text| {
            text.strip_suffix(".0").unwrap_or(text).parse().ok()
        })
        .map(Self)
    }
}

/// A boolean, in any of YAML 1.1's spellings. Absent means false.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
            if is_one_of(["true", "yes", "on"]) {
                Some(true)
            } else if is_one_of(["false", "no", "off"]) {
                Some(false)
            } else {
                None
            }
        };
        parse_scalar(deserializer, "true or false", parse).map(|flag| Self(flag.unwrap_or(false)))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Time(pub Option<Timestamp>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_scalar(deserializer, "a time such as 2026-01-31T09:30:00Z", |text| text.parse().ok()).map(Self)
    }
}

/// A quantity of bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bytes(pub Option<i64>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Amount("storage").deserialize(deserializer).map(Self)
    }
}

/// A quantity in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MilliAmount(pub Option<Milli>);

impl MilliAmount {
    pub fn or_zero(self) -> Milli {
        self.0.unwrap_or(0)
    }
}

impl<'de> Deserialize<'de> for MilliAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(text) = Text::deserialize(deserializer)?.non_empty() else { return Ok(Self(None)) };
        quantity::parse_milli(&text).map(|amount| Self(Some(amount))).map_err(de::Error::custom)
    }
}

/// One of an enum's variants, where the empty string means none.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice<T>(pub Option<T>);

impl<T> Default for Choice<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(name) = Text::deserialize(deserializer)?.non_empty() else { return Ok(Self(None)) };
        let variant = T::deserialize(de::value::StrDeserializer::new(&name))?;
        Ok(Self(Some(variant)))
    }
}

/// A value that is its default when it is null, just as when it is absent.
#[derive(Clone, Debug, Default)]
pub(super) struct OrEmpty<T>(pub T);

pub(super) type List<T> = OrEmpty<Vec<T>>;

impl<T> Deref for OrEmpty<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for OrEmpty<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(|value| Self(value.unwrap_or_default()))
    }
}

impl List<Text> {
    pub fn strings(&self) -> Vec<Str> {
        self.iter().map(|text| text.0.clone()).collect()
    }
}

/// A collection that reads a mapping entry by entry, so that it can skip or parse a value according to its key.
pub(super) trait Entries: Default {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error>;
}

/// Deserializes a mapping, or null, into some [`Entries`].
#[derive(Clone, Debug, Default)]
pub(super) struct Map<T>(pub T);

impl<'de, T: Entries> Deserialize<'de> for Map<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Entries> Visitor<'de> for Map<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Text(key)) = map.next_key()? {
            self.0.read(key, &mut map)?;
        }
        Ok(self)
    }
}

/// A mapping from names to values of one type.
pub(super) type ByName<T> = OrEmpty<BTreeMap<Str, T>>;

impl<T> ByName<T> {
    pub fn convert<U>(&self, convert: impl Fn(&T) -> U) -> BTreeMap<Str, U> {
        self.iter().map(|(name, value)| (name.clone(), convert(value))).collect()
    }
}

pub(super) type LabelMap = Map<Vec<(Str, Str)>>;

impl Entries for Vec<(Str, Str)> {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error> {
        self.push((key, map.next_value::<Text>()?.0));
        Ok(())
    }
}

impl LabelMap {
    pub fn labels(&self) -> Labels {
        if self.0.is_empty() { Labels::default() } else { self.0.iter().cloned().collect() }
    }
}

/// Quantities by resource name, such as `requests` or `allocatable`.
pub(super) type Amounts = Map<ResourceList>;

impl Entries for ResourceList {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error> {
        if let Some(amount) = map.next_value_seed(Amount(&key))? {
            self.push((key, amount));
        }
        Ok(())
    }
}

impl Amounts {
    pub fn resources(&self) -> Resources {
        self.0.iter().map(|(name, amount)| (name, *amount)).collect()
    }
}

/// A quantity of the named resource.
struct Amount<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Amount<'_> {
    type Value = Option<i64>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<i64>, D::Error> {
        let Some(text) = Text::deserialize(deserializer)?.non_empty() else { return Ok(None) };
        Resources::parse_amount(self.0, &text).map(Some).map_err(de::Error::custom)
    }
}
