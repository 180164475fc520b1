//! One block: a gzip member whose comment gives the format's version, and says whether the block is full.

use flate2::bufread::GzDecoder;
use flate2::{Compression, GzBuilder};
use std::io::{self, Read, Write};

pub(crate) const VERSION: &str = "v1";
/// How every block of every version starts: a gzip header with a comment and no time. Frames are JSON, which has no
/// control characters, so no text in a cluster can imitate it.
pub(crate) const MARKER: &[u8] = b"\x1f\x8b\x08\x10\0\0\0\0\0\xffbellows-recording/";
const COMMENT_PREFIX: &str = "bellows-recording/";
const FULL: &str = "full";
const CHANGES: &str = "changes";
/// The largest clusters come to about a tenth of this. Without a limit, a crafted block could exhaust memory.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Block {
    pub is_full: bool,
    /// Its frames, one to a line.
    pub lines: Vec<u8>,
}

pub(crate) enum Unreadable {
    CutShort,
    Damaged(String),
    OtherVersion(String),
}

/// How a full block of this version starts.
pub(crate) fn full_marker() -> Vec<u8> {
    [MARKER, format!("{VERSION} {FULL}").as_bytes()].concat()
}

impl Block {
    pub fn compress(&self) -> io::Result<Vec<u8>> {
        let comment = format!("{COMMENT_PREFIX}{VERSION} {}", if self.is_full { FULL } else { CHANGES });
        let mut encoder = GzBuilder::new().comment(comment).write(Vec::new(), Compression::default());
        encoder.write_all(&self.lines)?;
        encoder.finish()
    }

    /// Reads the block at the start of `bytes`, and leaves in `bytes` what follows it.
    pub fn decompress(bytes: &mut &[u8]) -> Result<Self, Unreadable> {
        let mut decoder = GzDecoder::new(bytes);
        let mut lines = Vec::new();
        let result = (&mut decoder).take(MAX_BYTES).read_to_end(&mut lines);
        let comment = decoder.header().and_then(|header| header.comment()).unwrap_or_default();
        let comment = String::from_utf8_lossy(comment);
        let (version, content) = comment.trim_start_matches(COMMENT_PREFIX).split_once(' ').unwrap_or_default();
        if is_other_version(version) {
            return Err(Unreadable::OtherVersion(version.into()));
        }
        match result {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Unreadable::CutShort),
            Err(error) => Err(Unreadable::Damaged(error.to_string())),
            Ok(length) if length as u64 == MAX_BYTES => Err(Unreadable::Damaged("a block is too large".into())),
            // The checksum does not cover the comment.
            Ok(_) if version != VERSION || ![FULL, CHANGES].contains(&content) => {
                Err(Unreadable::Damaged("a block's header is wrong".into()))
            }
            Ok(_) => Ok(Self { is_full: content == FULL, lines }),
        }
    }
}

fn is_other_version(version: &str) -> bool {
    version != VERSION && version.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
}
