//! Walks the outer structure of a stream of JSON documents, and leaves the values to serde_json.
//! At the first document that is not JSON, the rest of the stream goes to the YAML reader.

use super::document::{Document, ItemError, Loader};
use super::source::Stream;
use super::{LOG_END, LOG_START, MAX_OBJECT_BYTES, Place, Problem, yaml};
use crate::wire::{first_value, without_position};
use serde::de::IgnoredAny;
use std::cell::Cell;
use std::io::{Cursor, Read};

/// Read ahead by this much, so that an object is seldom cut off and parsed again.
const CHUNK: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

struct Window<'a> {
    stream: Stream<'a>,
    buffer: Vec<u8>,
    position: usize,
    ended: bool,
    /// A position in the buffer whose place in the file is known.
    landmark: Cell<(usize, Place)>,
}

pub(super) fn read(stream: Stream, loader: &mut Loader) -> Result<(), Problem> {
    let landmark = Cell::new((0, Place { line: 1, column: 1 }));
    let mut window = Window { stream, buffer: Vec::new(), position: 0, ended: false, landmark };
    while window.skip_between_documents()? {
        let start = window.place();
        let mut document = Document::default();
        let rest = window.rest();
        match (rest[0], rest[1..].trim_ascii_start().first()) {
            (b'{', Some(b'"' | b'}') | None) => window.read_fields(&mut document, loader)?,
            (b'[', Some(b'{' | b']')) => window.read_items(&mut document, loader)?,
            _ => {
                let indentation = vec![b' '; start.column - 1];
                let unread = Cursor::new(window.buffer.split_off(window.position));
                return yaml::read(Cursor::new(indentation).chain(unread).chain(window.stream), start.line - 1, loader);
            }
        }
        loader.finish(document, start)?;
    }
    Ok(())
}

impl Window<'_> {
    fn rest(&self) -> &[u8] {
        &self.buffer[self.position..]
    }

    fn place(&self) -> Place {
        let (from, place) = self.landmark.get();
        let passed = &self.buffer[from..self.position];
        let place = match memchr::memrchr(b'\n', passed) {
            Some(last) => {
                Place { line: place.line + memchr::memchr_iter(b'\n', passed).count(), column: passed.len() - last }
            }
            None => Place { column: place.column + passed.len(), ..place },
        };
        self.landmark.set((self.position, place));
        place
    }

    /// Reads until `wanted` bytes lie ahead, or the stream ends.
    fn fill(&mut self, wanted: usize) -> Result<(), Problem> {
        if self.rest().len() < wanted && !self.ended {
            self.landmark.set((0, self.place()));
            self.buffer.drain(..self.position);
            self.position = 0;
            let asked = wanted - self.buffer.len() + CHUNK;
            self.ended = self.stream.by_ref().take(asked as u64).read_to_end(&mut self.buffer)? < asked;
        }
        Ok(())
    }

    /// Skips white space and returns the byte after it.
    fn peek(&mut self) -> Result<Option<u8>, Problem> {
        let mut skipped = 0;
        loop {
            self.fill(CHUNK / 16)?;
            let spaces = self.rest().len() - self.rest().trim_ascii_start().len();
            self.position += spaces;
            skipped += spaces;
            if skipped > MAX_OBJECT_BYTES {
                return Err(Problem::too_large(self.place()));
            }
            if spaces == 0 {
                return Ok(self.rest().first().copied());
            }
        }
    }

    fn skip_past(&mut self, marker: &[u8]) -> Result<(), Problem> {
        loop {
            if let Some(found) = memchr::memmem::find(self.rest(), marker) {
                self.position += found + marker.len();
                return Ok(());
            }
            if self.ended {
                self.position = self.buffer.len();
                return Ok(());
            }
            self.position += self.rest().len().saturating_sub(marker.len());
            self.fill(CHUNK)?;
        }
    }

    /// Skips separators, comments and container logs. Returns whether a document follows.
    fn skip_between_documents(&mut self) -> Result<bool, Problem> {
        while let Some(first) = self.peek()? {
            let rest = self.rest();
            if rest.starts_with(BYTE_ORDER_MARK) {
                self.position += BYTE_ORDER_MARK.len();
                self.landmark.set((self.position, Place { column: 1, ..self.place() }));
            } else if rest.starts_with(b"---") && rest.get(3).is_none_or(u8::is_ascii_whitespace) {
                self.position += 3;
            } else if rest.starts_with(LOG_START) {
                self.skip_past(LOG_END)?;
                self.skip_past(b"\n")?;
            } else if first == b'#'
                && !rest.split(|&byte| byte == b'\n').next().unwrap_or(rest).trim_ascii_end().contains(&b'\r')
            {
                self.skip_past(b"\n")?;
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Consumes one of the `expected` punctuation marks.
    fn expect(&mut self, expected: &[u8]) -> Result<u8, Problem> {
        let found = self.peek()?;
        if let Some(found) = found.filter(|found| expected.contains(found)) {
            self.position += 1;
            return Ok(found);
        }
        let marks: Vec<String> = expected.iter().map(|&mark| format!("`{}`", char::from(mark))).collect();
        let cut_off = if found.is_none() { ", but the file ends here" } else { "" };
        Err(Problem::at(self.place(), format!("expected {}{cut_off}", marks.join(" or "))))
    }

    /// Has `parse` consume a value, reading more for as long as that finds it cut off.
    fn value<T>(&mut self, mut parse: impl FnMut(&Self) -> Result<(T, usize), ItemError>) -> Result<T, Problem> {
        self.peek()?;
        loop {
            match parse(self) {
                Ok((value, length)) => {
                    self.position += length;
                    return Ok(value);
                }
                Err(ItemError::Syntax(error)) if error.is_eof() && !self.ended => {
                    if self.rest().len() > MAX_OBJECT_BYTES {
                        return Err(Problem::too_large(self.place()));
                    }
                    self.fill((self.rest().len() * 2).min(MAX_OBJECT_BYTES) + 1)?;
                }
                Err(ItemError::Syntax(error)) => return Err(syntax_problem(self.place(), &error)),
                Err(invalid) => return Err(invalid.at(self.place())),
            }
        }
    }

    fn read_fields(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), Problem> {
        self.read_sequence(b'{', b'}', |window| {
            let key: String = window.value(|window| Ok(first_value(window.rest())?))?;
            window.expect(b":")?;
            if key == "items" && window.peek()? == Some(b'[') {
                return window.read_items(document, loader);
            }
            window.value(|window| {
                let (_, length) = first_value::<IgnoredAny>(window.rest())?;
                Ok((document.field(&key, &window.rest()[..length]), length))
            })?;
            if document.size() > MAX_OBJECT_BYTES { Err(Problem::too_large(window.place())) } else { Ok(()) }
        })
    }

    fn read_items(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), Problem> {
        document.begin_items();
        self.read_sequence(b'[', b']', |window| {
            window.value(|window| Ok(((), loader.item(document, window.rest(), || window.place())?)))
        })
    }

    fn read_sequence(
        &mut self,
        open: u8,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.expect(&[open])?;
        if self.peek()? == Some(close) {
            return self.expect(&[close]).map(drop);
        }
        loop {
            element(self)?;
            if self.expect(&[b',', close])? == close {
                return Ok(());
            }
        }
    }
}

/// Turns a position within a value that starts at `start` into a position within the file.
fn syntax_problem(start: Place, error: &serde_json::Error) -> Problem {
    let place = match error.line() {
        0 | 1 => Place { column: start.column + error.column().saturating_sub(1), ..start },
        line => Place { line: start.line + line - 1, column: error.column().max(1) },
    };
    Problem::at(
        place,
        if error.is_eof() { "the file ends in the middle of a value".into() } else { without_position(error) },
    )
}
