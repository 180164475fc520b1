//! Decides when a block is written, when a full one is due, and when the oldest part of the file has to go.

use crate::block::Block;
use crate::file::{self, LockedFile, file_at};
use crate::frame::{Encoder, Frame};
use crate::{Groups, Source};
use bellows_model::{Snapshot, Timestamp, elapsed};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Below this not even a small cluster fits.
pub const MIN_SIZE_LIMIT: u64 = 16 * 1024;
/// The most that a crash loses. Shorter blocks would compress badly.
const BLOCK_TIME: Duration = Duration::from_secs(5);
/// Damage costs everything up to the next full block. One is written once the changes since the last are this many
/// times its size, so that full blocks take at most a fifth of the file.
const CHANGES_PER_FULL_BLOCK: u64 = 4;

/// What planning would read at one time.
#[derive(Clone)]
pub struct Moment {
    pub at: Timestamp,
    pub snapshot: Snapshot,
    pub groups: Arc<Groups>,
}

/// Invariant: the file never grows past `size_limit`. After an error the writer must not be used again.
pub struct Writer {
    path: PathBuf,
    source: Source,
    size_limit: u64,
    /// `None` before the first moment, and after a pause.
    file: Option<LockedFile>,
    /// `None` when the next block has to be a full one.
    changes: Option<OpenChanges>,
}

/// The changes since the last full block.
struct OpenChanges {
    encoder: Encoder,
    /// How many more bytes are written before the next full block.
    bytes_left: u64,
    /// The frames that are not in the file yet.
    lines: Vec<u8>,
    last_written: Timestamp,
    /// The latest frame, if it is empty and so is not in `lines`. A block ends with it, to show how far it reaches.
    empty_frame: Option<Frame>,
}

impl Writer {
    /// Goes on with the recording at `path`, if there is one.
    pub fn new(path: &Path, source: Source, size_limit: u64) -> io::Result<Self> {
        let path = file_at(path);
        file::check(&path)?;
        Ok(Self { path, source, size_limit, file: None, changes: None })
    }

    /// Returns false, and records nothing, while another process writes to the file.
    pub fn record(&mut self, moment: &Moment) -> io::Result<bool> {
        if self.file.is_none() {
            self.file = LockedFile::open(&self.path)?;
        }
        let Some(file) = &mut self.file else { return Ok(false) };
        let Some(changes) = &mut self.changes else {
            self.changes = Some(write_full_block(file, moment, &self.source, self.size_limit)?);
            return Ok(true);
        };
        let frame = changes.encoder.frame(moment, None);
        if frame.is_empty() {
            changes.empty_frame = Some(frame);
        } else {
            changes.empty_frame = None;
            add_line(&frame, &mut changes.lines)?;
        }
        // The second test is for a clock that was set back.
        if elapsed(changes.last_written, moment.at) >= BLOCK_TIME || moment.at < changes.last_written {
            changes.last_written = moment.at;
            self.write_changes()?;
        }
        Ok(true)
    }

    /// Writes what is left, and lets another process have the file. Recording can go on afterwards.
    pub fn pause(&mut self) -> io::Result<()> {
        let written = self.write_changes();
        self.file = None;
        self.changes = None;
        written
    }

    fn write_changes(&mut self) -> io::Result<()> {
        let (Some(file), Some(changes)) = (&mut self.file, &mut self.changes) else { return Ok(()) };
        if let Some(frame) = changes.empty_frame.take() {
            add_line(&frame, &mut changes.lines)?;
        }
        if changes.lines.is_empty() {
            return Ok(());
        }
        let block = Block { is_full: false, lines: std::mem::take(&mut changes.lines) }.compress()?;
        let length = block.len() as u64;
        // If it does not fit, the full block that follows shows where these changes led.
        let fits = file.length() + length <= self.size_limit;
        if fits {
            file.append(&block)?;
        }
        if fits && length < changes.bytes_left {
            changes.bytes_left -= length;
        } else {
            self.changes = None;
        }
        Ok(())
    }
}

/// A full block takes at most a quarter of the limit and its changes about an eighth, so the newer half of a file
/// always has a full block to start from.
fn write_full_block(file: &mut LockedFile, moment: &Moment, source: &Source, limit: u64) -> io::Result<OpenChanges> {
    let mut encoder = Encoder::default();
    let mut lines = Vec::new();
    add_line(&encoder.frame(moment, Some(source.clone())), &mut lines)?;
    let block = Block { is_full: true, lines }.compress()?;
    let length = block.len() as u64;
    if length > limit / 4 {
        let needed = (length * 4).div_ceil(1024);
        return Err(io::Error::other(format!("this cluster needs a --record-max-size of at least {needed}Ki")));
    }
    let bytes_left = (length * CHANGES_PER_FULL_BLOCK).min(limit / 8);
    if file.length() + length + bytes_left > limit {
        file.keep_last(limit / 2)?;
    }
    file.append(&block)?;
    Ok(OpenChanges { encoder, bytes_left, lines: Vec::new(), last_written: moment.at, empty_frame: None })
}

fn add_line(frame: &Frame, lines: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, frame)?;
    lines.push(b'\n');
    Ok(())
}
