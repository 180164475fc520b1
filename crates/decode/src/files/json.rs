//! Walks the outer structure of a stream of JSON documents, and leaves the values to serde_json.
//! At the first document that is not JSON, the rest of the stream goes to the YAML reader.

use super::document::{Document, ItemError, Loader};
use super::source::Stream;
use super::{DUMP_END, LOG_END, LOG_START, MAX_OBJECT_BYTES, ParseError, Position, yaml};
use crate::wire::{Parsed, first_value, value_length, without_position};
use std::cell::Cell;
use std::io::{Cursor, Read};

/// Read ahead by this much, so that an object is seldom cut off and parsed again.
const CHUNK: usize = 1 << 20;
/// How much must lie ahead before a token is examined: enough for any marker, and for most objects.
const MIN_LOOKAHEAD: usize = CHUNK / 16;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The part of a stream that is in memory.
///
/// Invariant: `known_position.offset <= offset <= buffer.len()`.
struct Window<'a> {
    stream: Stream<'a>,
    buffer: Vec<u8>,
    /// The first byte of `buffer` that has not been consumed.
    offset: usize,
    /// The stream has no more bytes beyond those in `buffer`.
    ended: bool,
    /// Lines are counted on from here when a position is asked for, so no byte is counted twice.
    known_position: Cell<KnownPosition>,
}

/// An offset in the buffer, with its line and column in the file.
#[derive(Clone, Copy)]
struct KnownPosition {
    offset: usize,
    position: Position,
}

pub(super) fn read(stream: Stream, loader: &mut Loader) -> Result<(), ParseError> {
    let known_position = Cell::new(KnownPosition { offset: 0, position: Position { line: 1, column: 1 } });
    let mut window = Window { stream, buffer: Vec::new(), offset: 0, ended: false, known_position };
    while window.skip_between_documents()? {
        let start = window.position();
        let mut document = Document::default();
        let rest = window.rest();
        // YAML's flow style starts with a bracket too, so the token after the bracket decides.
        match (rest[0], rest[1..].trim_ascii_start().first()) {
            (b'{', Some(b'"' | b'}') | None) => window.read_fields(&mut document, loader)?,
            (b'[', Some(b'{' | b']')) => window.read_items(&mut document, loader)?,
            _ => {
                // The skipped indentation is put back, since it has meaning in YAML.
                let indentation = vec![b' '; start.column - 1];
                let unread = Cursor::new(window.buffer.split_off(window.offset));
                return yaml::read(Cursor::new(indentation).chain(unread).chain(window.stream), start.line - 1, loader);
            }
        }
        loader.finish(document, start)?;
    }
    Ok(())
}

impl Window<'_> {
    fn rest(&self) -> &[u8] {
        &self.buffer[self.offset..]
    }

    /// The line and column of `offset`.
    fn position(&self) -> Position {
        let known = self.known_position.get();
        let passed = &self.buffer[known.offset..self.offset];
        let position = match memchr::memrchr(b'\n', passed) {
            Some(last_newline) => Position {
                line: known.position.line + memchr::memchr_iter(b'\n', passed).count(),
                column: passed.len() - last_newline,
            },
            None => Position { column: known.position.column + passed.len(), ..known.position },
        };
        self.known_position.set(KnownPosition { offset: self.offset, position });
        position
    }

    /// Reads until `wanted` bytes lie ahead, or the stream ends.
    fn fill(&mut self, wanted: usize) -> Result<(), ParseError> {
        if self.rest().len() < wanted && !self.ended {
            self.known_position.set(KnownPosition { offset: 0, position: self.position() });
            self.buffer.drain(..self.offset);
            self.offset = 0;
            let asked = wanted - self.buffer.len() + CHUNK;
            self.ended = self.stream.by_ref().take(asked as u64).read_to_end(&mut self.buffer)? < asked;
        }
        Ok(())
    }

    /// Skips white space and returns the byte after it.
    fn peek(&mut self) -> Result<Option<u8>, ParseError> {
        let mut skipped = 0;
        loop {
            self.fill(MIN_LOOKAHEAD)?;
            let spaces = self.rest().len() - self.rest().trim_ascii_start().len();
            self.offset += spaces;
            skipped += spaces;
            if skipped > MAX_OBJECT_BYTES {
                return Err(ParseError::too_large(self.position()));
            }
            if spaces == 0 {
                return Ok(self.rest().first().copied());
            }
        }
    }

    fn skip_past(&mut self, marker: &[u8]) -> Result<(), ParseError> {
        loop {
            if let Some(found) = memchr::memmem::find(self.rest(), marker) {
                self.offset += found + marker.len();
                return Ok(());
            }
            if self.ended {
                self.offset = self.buffer.len();
                return Ok(());
            }
            self.offset += self.rest().len().saturating_sub(marker.len());
            self.fill(CHUNK)?;
        }
    }

    /// Skips separators, comments, and the logs and last line of a dump. Returns whether a document follows.
    fn skip_between_documents(&mut self) -> Result<bool, ParseError> {
        while self.peek()?.is_some() {
            let rest = self.rest();
            if rest.starts_with(BYTE_ORDER_MARK) {
                self.offset += BYTE_ORDER_MARK.len();
                let position = Position { column: 1, ..self.position() };
                self.known_position.set(KnownPosition { offset: self.offset, position });
            } else if rest.starts_with(b"---") && rest.get(3).is_none_or(u8::is_ascii_whitespace) {
                self.offset += 3;
            } else if rest.starts_with(LOG_START) {
                self.skip_past(LOG_END)?;
                self.skip_past(b"\n")?;
            } else if starts_with_comment(rest) || rest.starts_with(DUMP_END) {
                self.skip_past(b"\n")?;
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Consumes one of the `expected` punctuation marks.
    fn expect(&mut self, expected: &[u8]) -> Result<u8, ParseError> {
        let found = self.peek()?;
        if let Some(found) = found.filter(|found| expected.contains(found)) {
            self.offset += 1;
            return Ok(found);
        }
        let marks: Vec<String> = expected.iter().map(|&mark| format!("`{}`", char::from(mark))).collect();
        let cut_off = if found.is_none() { ", but the file ends here" } else { "" };
        Err(ParseError::at(self.position(), format!("expected {}{cut_off}", marks.join(" or "))))
    }

    /// Consumes one value with `parse`. If the value runs past the end of the buffer, reads more and parses it again.
    fn value<T>(&mut self, mut parse: impl FnMut(&Self) -> Result<Parsed<T>, ItemError>) -> Result<T, ParseError> {
        self.peek()?;
        loop {
            match parse(self) {
                Ok(Parsed { value, length }) => {
                    self.offset += length;
                    return Ok(value);
                }
                Err(ItemError::Syntax(error)) if error.is_eof() && !self.ended => {
                    if self.rest().len() > MAX_OBJECT_BYTES {
                        return Err(ParseError::too_large(self.position()));
                    }
                    self.fill((self.rest().len() * 2).min(MAX_OBJECT_BYTES) + 1)?;
                }
                Err(ItemError::Syntax(error)) => return Err(syntax_error(self.position(), &error)),
                Err(invalid) => return Err(invalid.at(self.position())),
            }
        }
    }

    fn read_fields(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), ParseError> {
        self.read_sequence(b'{', b'}', |window| {
            let key: String = window.value(|window| Ok(first_value(window.rest())?))?;
            window.expect(b":")?;
            if key == "items" && window.peek()? == Some(b'[') {
                return window.read_items(document, loader);
            }
            window.value(|window| {
                let length = value_length(window.rest())?;
                document.add_field(&key, &window.rest()[..length]);
                Ok(Parsed { value: (), length })
            })?;
            if document.size() > MAX_OBJECT_BYTES {
                return Err(ParseError::too_large(window.position()));
            }
            Ok(())
        })
    }

    fn read_items(&mut self, document: &mut Document, loader: &mut Loader) -> Result<(), ParseError> {
        document.begin_items();
        self.read_sequence(b'[', b']', |window| {
            window.value(|window| {
                let length = loader.load_item(document, window.rest(), || window.position())?;
                Ok(Parsed { value: (), length })
            })
        })
    }

    /// Reads elements that are separated by commas, between the brackets `open` and `close`.
    fn read_sequence(
        &mut self,
        open: u8,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), ParseError>,
    ) -> Result<(), ParseError> {
        self.expect(&[open])?;
        if self.peek()? == Some(close) {
            self.expect(&[close])?;
            return Ok(());
        }
        loop {
            element(self)?;
            if self.expect(&[b',', close])? == close {
                return Ok(());
            }
        }
    }
}

/// Whether `text` starts with a comment that ends at the next `\n`. A lone `\r` ends a line too, and a file with such
/// line ends is left to the YAML reader.
fn starts_with_comment(text: &[u8]) -> bool {
    if !text.starts_with(b"#") {
        return false;
    }
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or(text);
    !line.trim_ascii_end().contains(&b'\r')
}

/// Turns a position within a value that starts at `start` into a position within the file.
fn syntax_error(start: Position, error: &serde_json::Error) -> ParseError {
    let position = match error.line() {
        0 | 1 => Position { column: start.column + error.column().saturating_sub(1), ..start },
        line => Position { line: start.line + line - 1, column: error.column().max(1) },
    };
    let cause = if error.is_eof() { "the file ends in the middle of a value".into() } else { without_position(error) };
    ParseError::at(position, cause)
}
