//! Errors in files, with the line and column at which they were found.

use super::{MAX_OBJECT_BYTES, display_name};
use std::fmt;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", place.map(|position| position.to_string()).unwrap_or_default())]
pub struct FileError {
    pub file: String,
    /// Where in the file the error is. `None` if it is about the whole file.
    pub place: Option<Position>,
    pub cause: String,
}

/// A line and a column, both counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ":{}:{}", self.line, self.column)
    }
}

/// A [`FileError`] before the file's name is added.
#[derive(Debug)]
pub(super) struct ParseError {
    position: Option<Position>,
    cause: String,
}

impl ParseError {
    pub fn at(position: Position, cause: impl Into<String>) -> Self {
        Self { position: Some(position), cause: cause.into() }
    }

    pub fn whole_file(cause: impl Into<String>) -> Self {
        Self { position: None, cause: cause.into() }
    }

    pub fn too_large(position: Position) -> Self {
        Self::at(position, format!("an object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20))
    }

    pub fn in_file(self, path: &Path) -> FileError {
        FileError { file: display_name(path), place: self.position, cause: self.cause }
    }
}

impl From<std::io::Error> for ParseError {
    fn from(error: std::io::Error) -> Self {
        Self::whole_file(error.to_string())
    }
}
