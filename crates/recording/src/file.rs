//! The file on disk: opening it, appending whole blocks, and dropping its oldest part.

use crate::block::{MARKER, full_marker};
use memchr::memmem;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const NAME_IN_FOLDER: &str = "recording.gz";
/// The file is searched in pieces of this size, since a pod's memory limit may be below the file's size.
const SEARCH_BYTES: u64 = 1 << 20;

/// The recording that a user means by `path`, which may be a folder.
pub fn file_at(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(NAME_IN_FOLDER) } else { path.into() }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).open(path)
}

/// Creates the file if need be. Fails if it cannot be written, or holds something other than a recording.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    let file = open(path)?;
    let length = file.metadata()?.len().min(MARKER.len() as u64);
    let mut start = Vec::new();
    (&file).take(length).read_to_end(&mut start)?;
    // A file system can leave zeros in place of what it had not written when its machine failed.
    let is_zeros = start.iter().all(|byte| *byte == 0);
    if MARKER.starts_with(&start) || is_zeros || find(&file, MARKER, 0)?.is_some() {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::AlreadyExists, "it exists and is not a recording"))
    }
}

/// A recording that this process alone writes to.
pub(crate) struct LockedFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl LockedFile {
    /// `None` while another process writes to it, as the old pod does during a rolling update.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.canonicalize()?, length: file.metadata()?.len(), file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// After a failure, the file ends with the block before.
    pub fn append(&mut self, block: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all(block) {
            // If this fails too, a reader skips the part that was written.
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += block.len() as u64;
        Ok(())
    }

    /// Keeps at most `bytes` of the file's end, from a full block on. It copies them, so that a crash loses nothing.
    pub fn keep_last(&mut self, bytes: u64) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return Err(io::Error::other("it has reached its size limit, and is not a file that can be shortened"));
        }
        let start = find(&self.file, &full_marker(), self.length.saturating_sub(bytes))?.unwrap_or(self.length);
        let temporary = self.path.with_added_extension("tmp");
        let replaced = self.replace_by_copy(start, &temporary);
        if replaced.is_err() {
            let _ = std::fs::remove_file(&temporary);
        }
        replaced
    }

    fn replace_by_copy(&mut self, start: u64, temporary: &Path) -> io::Result<()> {
        let mut copy = open(temporary)?;
        copy.try_lock()?;
        copy.set_len(0)?;
        copy.set_permissions(self.file.metadata()?.permissions())?;
        self.file.seek(SeekFrom::Start(start))?;
        let length = io::copy(&mut self.file, &mut copy)?;
        copy.sync_all()?;
        std::fs::rename(temporary, &self.path)?;
        self.file = copy;
        self.length = length;
        Ok(())
    }
}

/// Where `marker` first occurs at or after `position`.
fn find(mut file: &File, marker: &[u8], mut position: u64) -> io::Result<Option<u64>> {
    while position < file.metadata()?.len() {
        let mut piece = Vec::new();
        file.seek(SeekFrom::Start(position))?;
        // The pieces overlap, since a marker may lie across two of them.
        file.take(SEARCH_BYTES + marker.len() as u64).read_to_end(&mut piece)?;
        if let Some(offset) = memmem::find(&piece, marker) {
            return Ok(Some(position + offset as u64));
        }
        position += SEARCH_BYTES;
    }
    Ok(None)
}
