//! Reads all that is whole in a recording, and says what is not.

use crate::block::{Block, MARKER, Unreadable, VERSION};
use crate::frame::{Decoder, Entry, Frame};
use bellows_explain::progress::format_time;
use bellows_model::Timestamp;
use memchr::memmem;

/// A stretch of the file that is left out.
struct Fault {
    offset: usize,
    cause: Unreadable,
    /// The time of the last frame before it.
    after: Option<Timestamp>,
}

struct Reader<F> {
    visit: F,
    /// `None` until a full block, and from a fault until the next one.
    decoder: Option<Decoder>,
    last_read: Option<Timestamp>,
    open_fault: Option<Fault>,
    warnings: Vec<String>,
}

/// Calls `visit` with each frame in order, and with how many bytes have been read. Returns a warning for each part that
/// is left out, and fails only if nothing can be read. Both are sentences about "it".
pub fn read(bytes: &[u8], visit: impl FnMut(Entry, usize)) -> Result<Vec<String>, String> {
    if bytes.is_empty() {
        return Err("it is empty; a recording starts with the first plan".into());
    }
    if !MARKER.starts_with(bytes) && memmem::find(bytes, MARKER).is_none() {
        return Err("it is not a recording from --record, or has been unpacked since".into());
    }
    let mut reader = Reader { visit, decoder: None, last_read: None, open_fault: None, warnings: Vec::new() };
    let mut offset = 0;
    while offset < bytes.len() {
        let next_marker = memmem::find(&bytes[offset + 1..], MARKER).map_or(bytes.len(), |found| offset + 1 + found);
        let mut rest = &bytes[offset..next_marker];
        let read = Block::decompress(&mut rest).and_then(|block| reader.read_block(&block, offset));
        match read {
            Ok(()) => offset = next_marker - rest.len(),
            Err(cause) => {
                reader.decoder = None;
                reader.open_fault.get_or_insert(Fault { offset, cause, after: reader.last_read });
                offset = next_marker;
            }
        }
    }
    if let Some(fault) = reader.open_fault {
        if reader.last_read.is_none() {
            return Err(format!("{}, and no part of it can be read", fault.describe_cause()));
        }
        reader.warnings.push(fault.describe(None));
    }
    Ok(reader.warnings)
}

impl<F: FnMut(Entry, usize)> Reader<F> {
    fn read_block(&mut self, block: &Block, offset: usize) -> Result<(), Unreadable> {
        if block.is_full {
            self.decoder = Some(Decoder::default());
        }
        let Some(decoder) = &mut self.decoder else { return Err(Unreadable::Damaged("its start is missing".into())) };
        let frames = serde_json::Deserializer::from_slice(&block.lines).into_iter::<Frame>();
        for (index, frame) in frames.enumerate() {
            let frame = frame.map_err(|error| Unreadable::Damaged(error.to_string()))?;
            let entry = decoder.entry(frame).map_err(Unreadable::Damaged)?;
            if entry.source.is_some() != (block.is_full && index == 0) {
                return Err(Unreadable::Damaged("a full frame is out of place".into()));
            }
            if let Some(fault) = self.open_fault.take() {
                self.warnings.push(fault.describe(Some(entry.at)));
            }
            self.last_read = Some(entry.at);
            (self.visit)(entry, offset);
        }
        Ok(())
    }
}

impl Fault {
    fn describe_cause(&self) -> String {
        match &self.cause {
            Unreadable::CutShort => format!("it is truncated in the block at byte {}", self.offset),
            Unreadable::Damaged(cause) => format!("it is corrupt in the block at byte {} ({cause})", self.offset),
            Unreadable::OtherVersion(version) => format!(
                "a newer Bellows wrote it from byte {} on, in format {version}, and this release reads {VERSION}",
                self.offset
            ),
        }
    }

    /// `resumed` is the time of the first frame after it.
    fn describe(&self, resumed: Option<Timestamp>) -> String {
        let consequence = match (self.after.map(format_time), resumed.map(format_time)) {
            (Some(after), Some(resumed)) => format!("the part from {after} to {resumed} is left out"),
            (Some(after), None) => format!("it is used up to {after}"),
            (None, resumed) => format!("it is used from {} on", resumed.unwrap_or_default()),
        };
        format!("{}; {consequence}", self.describe_cause())
    }
}
