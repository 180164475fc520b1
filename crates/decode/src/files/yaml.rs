//! Turns a YAML stream into JSON one object at a time, so that a large `kind: List` streams too.
//! Scalars stay text, since only the field knows whether `1.10` or `no` is a string.

use super::document::{Document, Loader};
use super::{LOG_END, LOG_START, MAX_DEPTH, MAX_OBJECT_BYTES, Place, Problem};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, ParseResult, Parser, ScalarStyle};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

/// Aliases may copy this many values, plus [`ALIAS_RATIO`] for each value that the file spells out.
const ALIAS_ALLOWANCE: usize = 1_000_000;
const ALIAS_RATIO: usize = 50;

/// A parsed value with what copying it costs.
#[derive(Clone)]
struct Weighed {
    value: Value,
    weight: usize,
    depth: usize,
}

/// What the character source and the parser's reader share.
#[derive(Default)]
struct Shared {
    /// Bytes read since the last object ended.
    pending_bytes: Cell<usize>,
    failure: RefCell<Option<Problem>>,
}

struct Reader<'a, 'input, E: Iterator<Item = ParseResult<'input>>> {
    events: E,
    shared: &'a Shared,
    first_line: usize,
    /// Where the last event starts.
    place: Place,
    anchors: HashMap<usize, Weighed>,
    alias_budget: usize,
}

/// `first_line` is how many lines of the file came before `stream`.
pub(super) fn read(stream: impl Read, first_line: usize, loader: &mut Loader) -> Result<(), Problem> {
    let shared = Shared::default();
    let characters = lines(BufReader::with_capacity(1 << 16, stream), first_line, &shared).flatten();
    let mut reader = Reader {
        events: Parser::new_from_iter(characters),
        shared: &shared,
        first_line,
        place: Place { line: first_line + 1, column: 1 },
        anchors: HashMap::new(),
        alias_budget: ALIAS_ALLOWANCE,
    };
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(()),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => reader.anchors.clear(),
            root => reader.document(root, loader)?,
        }
    }
}

/// The stream's lines, with container logs blanked out. On a failure it records that and ends.
fn lines(mut stream: impl BufRead, mut number: usize, shared: &Shared) -> impl Iterator<Item = Vec<char>> {
    let (mut line, mut in_log) = (Vec::new(), false);
    std::iter::from_fn(move || {
        line.clear();
        number += 1;
        let read = stream.by_ref().take(MAX_OBJECT_BYTES as u64 + 1).read_until(b'\n', &mut line);
        if in_log || line.starts_with(LOG_START) {
            in_log = memchr::memmem::find(&line, LOG_END).is_none();
            line.retain(|&byte| byte == b'\n');
        }
        shared.pending_bytes.set(shared.pending_bytes.get() + line.len() * usize::from(!in_log));
        let here = Place { line: number, column: 1 };
        let failure = match read {
            Ok(0) => return None,
            Err(error) => error.into(),
            Ok(_) if line.contains(&0) => Problem::at(here, "this is not a text file: it holds a zero byte"),
            Ok(_) if shared.pending_bytes.get() > MAX_OBJECT_BYTES => Problem::too_large(here),
            // Files joined with `cat` bring their byte-order marks along.
            Ok(_) => return Some(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').chars().collect()),
        };
        shared.failure.replace(Some(failure));
        None
    })
    .fuse()
}

impl<'input, E: Iterator<Item = ParseResult<'input>>> Reader<'_, 'input, E> {
    fn next(&mut self) -> Result<Event<'input>, Problem> {
        loop {
            let event = self.events.next();
            if let Some(failure) = self.shared.failure.take() {
                return Err(failure);
            }
            let place = |line: usize, column: usize| Place { line: self.first_line + line, column: column + 1 };
            match event {
                None => return Ok(Event::StreamEnd),
                Some(Err(error)) => {
                    return Err(Problem::at(place(error.marker().line(), error.marker().col()), error.info()));
                }
                Some(Ok((event, span))) => {
                    self.place = place(span.start.line(), span.start.col());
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

    fn document(&mut self, root: Event<'input>, loader: &mut Loader) -> Result<(), Problem> {
        let start = self.place;
        let mut document = Document::default();
        match root {
            Event::MappingStart(..) => self.fields(&mut document, loader)?,
            Event::SequenceStart(..) => self.items(&mut document, loader)?,
            scalar => return if self.value(scalar, 0)?.value.is_null() { Ok(()) } else { loader.stray_text(start) },
        }
        self.shared.pending_bytes.set(0);
        loader.finish(document, start)
    }

    fn fields(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), Problem> {
        let mut seen = HashSet::new();
        let mut merged = Map::new();
        while let Some(key) = self.key()? {
            if !seen.insert(key.clone()) {
                return Err(Problem::at(
                    self.place,
                    format!("the key {key:?} is repeated; is a `---` missing between documents?"),
                ));
            }
            match self.next()? {
                Event::SequenceStart(..) if key == "items" => self.items(document, loader)?,
                event if key == "<<" => merge(&mut merged, self.value(event, 1)?.value),
                event => document.field(&key, self.value(event, 1)?.value.to_string().as_bytes()),
            }
        }
        for (key, value) in merged.iter().filter(|(key, _)| !seen.contains(*key)) {
            document.field(key, value.to_string().as_bytes());
        }
        Ok(())
    }

    fn items(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), Problem> {
        document.begin_items();
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(());
            }
            let place = self.place;
            let json = self.value(event, 2)?.value.to_string();
            loader.item(document, json.as_bytes(), || place).map_err(|error| error.at(place))?;
            self.shared.pending_bytes.set(0);
        }
    }

    /// The next key of a mapping, or `None` at its end.
    fn key(&mut self) -> Result<Option<String>, Problem> {
        match self.next()? {
            Event::MappingEnd => Ok(None),
            event @ (Event::Scalar(..) | Event::Alias(_)) => match self.value(event, 0)?.value {
                Value::String(key) => Ok(Some(key)),
                other => Ok(Some(other.to_string())),
            },
            _ => Err(Problem::at(self.place, "a key must be text; is this a template that was not rendered?")),
        }
    }

    fn value(&mut self, event: Event<'input>, depth: usize) -> Result<Weighed, Problem> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        let anchor = event.anchor_id();
        let mut whole = Weighed { value: Value::Null, weight: 1, depth: 0 };
        let mut child = |reader: &mut Self, event| {
            let part = reader.value(event, depth + 1)?;
            whole.weight += part.weight;
            whole.depth = whole.depth.max(part.depth + 1);
            Ok::<_, Problem>(part.value)
        };
        whole.value = match event {
            Event::Alias(id) => return self.alias(id, depth),
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => {
                Value::Null
            }
            Event::Scalar(text, ..) => {
                whole.weight += text.len() / 64;
                Value::String(text.into_owned())
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(event) = Some(self.next()?).filter(|event| *event != Event::SequenceEnd) {
                    items.push(child(self, event)?);
                }
                Value::Array(items)
            }
            Event::MappingStart(..) => {
                let mut entries = Map::new();
                let mut key_bytes = 0;
                while let Some(key) = self.key()? {
                    if entries.contains_key(&key) {
                        return Err(Problem::at(self.place, format!("the key {key:?} is repeated")));
                    }
                    key_bytes += key.len();
                    let event = self.next()?;
                    entries.insert(key, child(self, event)?);
                }
                whole.weight += key_bytes / 64;
                entries.remove("<<").into_iter().for_each(|defaults| merge(&mut entries, defaults));
                Value::Object(entries)
            }
            _ => return Err(Problem::at(self.place, "the document ends in the middle of a value")),
        };
        self.alias_budget += ALIAS_RATIO;
        if let Some(anchor) = anchor {
            self.spend(whole.weight)?;
            self.anchors.insert(anchor, whole.clone());
        }
        Ok(whole)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Weighed, Problem> {
        let target = self
            .anchors
            .get(&id)
            .ok_or_else(|| Problem::at(self.place, "an alias refers to a value that contains it"))?;
        if depth + target.depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.spend(target.weight)?;
        Ok(self.anchors[&id].clone())
    }

    fn spend(&mut self, weight: usize) -> Result<(), Problem> {
        // However long the file, one object's aliases cannot draw on more than the allowance.
        let exhausted =
            || Problem::at(self.place, format!("aliases expand past the limit of {ALIAS_ALLOWANCE} values"));
        self.alias_budget = self.alias_budget.min(ALIAS_ALLOWANCE).checked_sub(weight).ok_or_else(exhausted)?;
        Ok(())
    }

    fn too_deep(&self) -> Problem {
        Problem::at(self.place, format!("values are nested deeper than the limit of {MAX_DEPTH}"))
    }
}

/// YAML's `<<`: adds the keys that `entries` lacks, from a mapping or a list of them.
fn merge(entries: &mut Map<String, Value>, defaults: Value) {
    match defaults {
        Value::Object(defaults) => {
            defaults.into_iter().for_each(|(key, value)| _ = entries.entry(key).or_insert(value))
        }
        Value::Array(sources) => sources.into_iter().for_each(|source| merge(entries, source)),
        _ => {}
    }
}
