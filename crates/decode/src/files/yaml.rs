//! Turns a YAML stream into JSON one object at a time, so that a large `kind: List` streams too.
//! Scalars stay text, since only the field knows whether `1.10` or `no` is a string.

use super::document::{Document, Loader};
use super::{DUMP_END, LOG_END, LOG_START, MAX_DEPTH, MAX_OBJECT_BYTES, ParseError, Position};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, ParseResult, Parser, ScalarStyle};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

/// Aliases may copy this many values, plus [`ALIAS_RATIO`] for each value that the file spells out.
/// The limit stops a small file of nested aliases from expanding until memory runs out.
const ALIAS_ALLOWANCE: usize = 1_000_000;
const ALIAS_RATIO: usize = 50;

/// Text counts as one more value for each this many bytes, so that aliases of long strings are bounded too.
const BYTES_PER_VALUE: usize = 64;

/// How deep in its document the item of a list is.
const ITEM_DEPTH: usize = 2;

/// A parsed value, with what an alias of it would cost.
#[derive(Clone)]
struct SizedValue {
    value: Value,
    /// How many values it consists of, long text counting as several.
    size: usize,
    /// How many levels it has below itself.
    depth: usize,
}

impl SizedValue {
    fn null() -> Self {
        Self { value: Value::Null, size: 1, depth: 0 }
    }

    fn count_child(&mut self, child: &Self) {
        self.size += child.size;
        self.depth = self.depth.max(child.depth + 1);
    }
}

/// What [`lines`] and the [`Reader`] share. The YAML parser sits between them and only passes characters on.
#[derive(Default)]
struct Shared {
    /// Bytes read since the last object ended.
    pending_bytes: Cell<usize>,
    /// Why `lines` ended early, if it did.
    failure: RefCell<Option<ParseError>>,
}

struct Reader<'a, 'input, E: Iterator<Item = ParseResult<'input>>> {
    events: E,
    shared: &'a Shared,
    /// How many lines of the file came before the stream.
    first_line: usize,
    /// Where the last event starts.
    position: Position,
    /// The anchored values of the current document, by the parser's id.
    anchors: HashMap<usize, SizedValue>,
    /// How many more values aliases may copy.
    alias_budget: usize,
    /// The first repeated key of the object being read. It is an error only if that turns out to play a part.
    repeated_key: Option<ParseError>,
}

/// `first_line` is how many lines of the file came before `stream`.
pub(super) fn read(stream: impl Read, first_line: usize, loader: &mut Loader) -> Result<(), ParseError> {
    let shared = Shared::default();
    let characters = lines(BufReader::with_capacity(1 << 16, stream), first_line, &shared).flatten();
    let mut reader = Reader {
        events: Parser::new_from_iter(characters),
        shared: &shared,
        first_line,
        position: Position { line: first_line + 1, column: 1 },
        anchors: HashMap::new(),
        alias_budget: ALIAS_ALLOWANCE,
        repeated_key: None,
    };
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(()),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => reader.anchors.clear(),
            root => reader.document(root, loader)?,
        }
    }
}

/// The stream's lines, with the logs and last line of a dump blanked out. On a failure it records that and ends.
fn lines(mut stream: impl BufRead, mut number: usize, shared: &Shared) -> impl Iterator<Item = Vec<char>> {
    let mut line = Vec::new();
    let mut in_log = false;
    std::iter::from_fn(move || {
        line.clear();
        number += 1;
        let read = stream.by_ref().take(MAX_OBJECT_BYTES as u64 + 1).read_until(b'\n', &mut line);
        if in_log || line.starts_with(LOG_START) {
            in_log = memchr::memmem::find(&line, LOG_END).is_none();
            line.retain(|&byte| byte == b'\n');
        }
        if line.starts_with(DUMP_END) {
            line.retain(|&byte| byte == b'\n');
        }
        if !in_log {
            shared.pending_bytes.set(shared.pending_bytes.get() + line.len());
        }
        let here = Position { line: number, column: 1 };
        let failure = match read {
            Ok(0) => return None,
            Err(error) => error.into(),
            Ok(_) if line.contains(&0) => ParseError::at(here, "this is not a text file: it holds a zero byte"),
            Ok(_) if shared.pending_bytes.get() > MAX_OBJECT_BYTES => ParseError::too_large(here),
            // Files joined with `cat` bring their byte-order marks along.
            Ok(_) => return Some(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').chars().collect()),
        };
        shared.failure.replace(Some(failure));
        None
    })
    .fuse()
}

impl<'input, E: Iterator<Item = ParseResult<'input>>> Reader<'_, 'input, E> {
    /// The next event that starts or ends a value, a document or the stream.
    fn next(&mut self) -> Result<Event<'input>, ParseError> {
        loop {
            let event = self.events.next();
            if let Some(failure) = self.shared.failure.take() {
                return Err(failure);
            }
            let position = |line: usize, column: usize| Position { line: self.first_line + line, column: column + 1 };
            match event {
                None => return Ok(Event::StreamEnd),
                Some(Err(error)) => {
                    return Err(ParseError::at(position(error.marker().line(), error.marker().col()), error.info()));
                }
                Some(Ok((event, span))) => {
                    self.position = position(span.start.line(), span.start.col());
                    let is_structure = event.is_node()
                        || matches!(
                            event,
                            Event::MappingEnd | Event::SequenceEnd | Event::StreamEnd | Event::DocumentEnd
                        );
                    if is_structure {
                        return Ok(event);
                    }
                }
            }
        }
    }

    fn document(&mut self, root: Event<'input>, loader: &mut Loader) -> Result<(), ParseError> {
        let start = self.position;
        let mut document = Document::default();
        match root {
            Event::MappingStart(..) => self.fields(&mut document, loader)?,
            Event::SequenceStart(..) => self.items(&mut document, loader)?,
            scalar => {
                let is_empty = self.value(scalar, 0)?.value.is_null();
                return if is_empty { Ok(()) } else { loader.check_plain_text(start) };
            }
        }
        self.shared.pending_bytes.set(0);
        if let Some(error) = self.repeated_key.take()
            && document.kind().is_some_and(|kind| loader.reads(kind))
        {
            return Err(error);
        }
        loader.finish(document, start)
    }

    /// Reads a document's top-level mapping. Its `items` are loaded one at a time, and never held together.
    fn fields(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), ParseError> {
        let mut seen = HashSet::new();
        let mut merged = Map::new();
        while let Some(key) = self.key()? {
            if !seen.insert(key.clone()) {
                self.note_repeated(&key, 0, "; is a `---` missing between documents?")?;
            }
            match self.next()? {
                Event::SequenceStart(..) if key == "items" => self.items(document, loader)?,
                event if key == "<<" => merge(&mut merged, self.value(event, 1)?.value),
                event => document.add_field(&key, self.value(event, 1)?.value.to_string().as_bytes()),
            }
        }
        for (key, value) in merged.iter().filter(|(key, _)| !seen.contains(*key)) {
            document.add_field(key, value.to_string().as_bytes());
        }
        Ok(())
    }

    fn items(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), ParseError> {
        document.begin_items();
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(());
            }
            let position = self.position;
            let earlier = self.repeated_key.take();
            let json = self.value(event, ITEM_DEPTH)?.value.to_string();
            if let Some(error) = std::mem::replace(&mut self.repeated_key, earlier) {
                match document.kind_of_item(json.as_bytes()) {
                    Some(kind) if loader.reads(kind) => return Err(error),
                    Some(_) => {}
                    // The list's kind decides, and is still to come.
                    None => self.repeated_key = self.repeated_key.take().or(Some(error)),
                }
            }
            loader.load_item(document, json.as_bytes(), || position).map_err(|error| error.at(position))?;
            self.shared.pending_bytes.set(0);
        }
    }

    /// Fails at once if two objects may have run together, since the one whose kind is lost might play a part.
    fn note_repeated(&mut self, key: &str, depth: usize, hint: &str) -> Result<(), ParseError> {
        let error = ParseError::at(self.position, format!("the key {key:?} is repeated{hint}"));
        if matches!(depth, 0 | ITEM_DEPTH) && matches!(key, "apiVersion" | "kind" | "items") {
            return Err(error);
        }
        self.repeated_key.get_or_insert(error);
        Ok(())
    }

    /// The next key of a mapping, or `None` at its end.
    fn key(&mut self) -> Result<Option<String>, ParseError> {
        match self.next()? {
            Event::MappingEnd => Ok(None),
            event @ (Event::Scalar(..) | Event::Alias(_)) => match self.value(event, 0)?.value {
                Value::String(key) => Ok(Some(key)),
                other => Ok(Some(other.to_string())),
            },
            _ => Err(ParseError::at(self.position, "a key must be text; is this a template that was not rendered?")),
        }
    }

    /// Reads the whole value that `event` starts.
    fn value(&mut self, event: Event<'input>, depth: usize) -> Result<SizedValue, ParseError> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        let anchor = event.anchor_id();
        let parsed = match event {
            Event::Alias(id) => return self.alias(id, depth),
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => {
                SizedValue::null()
            }
            Event::Scalar(text, ..) => {
                SizedValue { size: 1 + text.len() / BYTES_PER_VALUE, depth: 0, value: Value::String(text.into_owned()) }
            }
            Event::SequenceStart(..) => self.sequence(depth)?,
            Event::MappingStart(..) => self.mapping(depth)?,
            _ => return Err(ParseError::at(self.position, "the document ends in the middle of a value")),
        };
        self.alias_budget += ALIAS_RATIO;
        if let Some(anchor) = anchor {
            self.charge_alias_budget(parsed.size)?;
            self.anchors.insert(anchor, parsed.clone());
        }
        Ok(parsed)
    }

    fn sequence(&mut self, depth: usize) -> Result<SizedValue, ParseError> {
        let mut sequence = SizedValue::null();
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                break;
            }
            let item = self.value(event, depth + 1)?;
            sequence.count_child(&item);
            items.push(item.value);
        }
        sequence.value = Value::Array(items);
        Ok(sequence)
    }

    fn mapping(&mut self, depth: usize) -> Result<SizedValue, ParseError> {
        let mut mapping = SizedValue::null();
        let mut entries = Map::new();
        let mut key_bytes = 0;
        while let Some(key) = self.key()? {
            if entries.contains_key(&key) {
                self.note_repeated(&key, depth, "")?;
            }
            key_bytes += key.len();
            let event = self.next()?;
            let entry = self.value(event, depth + 1)?;
            mapping.count_child(&entry);
            entries.insert(key, entry.value);
        }
        mapping.size += key_bytes / BYTES_PER_VALUE;
        if let Some(defaults) = entries.remove("<<") {
            merge(&mut entries, defaults);
        }
        mapping.value = Value::Object(entries);
        Ok(mapping)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<SizedValue, ParseError> {
        let target = self
            .anchors
            .get(&id)
            .ok_or_else(|| ParseError::at(self.position, "an alias refers to a value that contains it"))?;
        if depth + target.depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.charge_alias_budget(target.size)?;
        Ok(self.anchors[&id].clone())
    }

    fn charge_alias_budget(&mut self, size: usize) -> Result<(), ParseError> {
        // However long the file, one object's aliases cannot draw on more than the allowance.
        let exhausted =
            || ParseError::at(self.position, format!("aliases expand past the limit of {ALIAS_ALLOWANCE} values"));
        self.alias_budget = self.alias_budget.min(ALIAS_ALLOWANCE).checked_sub(size).ok_or_else(exhausted)?;
        Ok(())
    }

    fn too_deep(&self) -> ParseError {
        ParseError::at(self.position, format!("values are nested deeper than the limit of {MAX_DEPTH}"))
    }
}

/// YAML's `<<`: adds the keys that `entries` lacks, from a mapping or a list of them.
fn merge(entries: &mut Map<String, Value>, defaults: Value) {
    match defaults {
        Value::Object(defaults) => {
            for (key, value) in defaults {
                entries.entry(key).or_insert(value);
            }
        }
        Value::Array(sources) => {
            for source in sources {
                merge(entries, source);
            }
        }
        _ => {}
    }
}
