//! A map whose keys come in a fixed order, so that a selector gives the same answer every time.

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer, Zeroer};
use cel::common::types::{CelMap, CelMapKey, MAP_TYPE, Type};
use cel::common::value::{CowVal, Val};

#[derive(Clone, Debug)]
pub struct SortedMap<'v> {
    entries: CelMap<'v>,
    keys: Vec<CelMapKey<'v>>,
    /// What a missing key gives in place of an error. `in` still says that the key is missing.
    default: Option<CelMap<'v>>,
}

impl<'v> SortedMap<'v> {
    pub fn new(entries: CelMap<'v>) -> Self {
        let mut keys: Vec<_> = entries.keys().cloned().collect();
        keys.sort();
        SortedMap { entries, keys, default: None }
    }

    /// A map of maps in which a missing key gives an empty one, as an unknown domain does.
    pub fn with_empty_default(entries: CelMap<'v>) -> Self {
        SortedMap { default: Some(CelMap::default()), ..SortedMap::new(entries) }
    }
}

impl Val for SortedMap<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.entries)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.entries)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(&self.entries)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Indexer for SortedMap<'_> {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match (Indexer::get(&self.entries, key), &self.default) {
            (Err(ExecutionError::NoSuchKey(_)), Some(default)) => Ok(CowVal::Borrowed(default)),
            (found, _) => found,
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Iterable for SortedMap<'_> {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        Box::new(Keys(self.keys.iter()))
    }
}

struct Keys<'b, 'k>(std::slice::Iter<'b, CelMapKey<'k>>);

impl<'b, 'k: 'v, 'v> traits::Iterator<'b, 'v> for Keys<'b, 'k> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        self.0.next().map(|key| key.inner() as &(dyn Val + 'v))
    }
}
