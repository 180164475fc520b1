//! Finds input files, and opens them as UTF-8 whether they are gzipped or in UTF-16.

use super::ParseError;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

pub(super) type Stream<'a> = Box<dyn Read + 'a>;

const EXTENSIONS: [&str; 5] = [".yaml", ".yml", ".json", ".jsonl", ".ndjson"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The YAML and JSON files below a folder, sorted by name. Hidden ones, such as macOS's `._` files, are left out.
pub(super) fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>, ParseError> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let entry = entry.map_err(|error| ParseError::whole_file(error.to_string()))?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let name = name.strip_suffix(".gz").unwrap_or(&name);
        if entry.file_type().is_file() && EXTENSIONS.iter().any(|extension| name.ends_with(extension)) {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        return Err(ParseError::whole_file("the folder holds no .yaml, .yml or .json file"));
    }
    Ok(files)
}

pub(super) fn open<'a>(path: &Path, progress: &'a dyn Fn(u64)) -> io::Result<Stream<'a>> {
    let file: Stream = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut peeked = peek(Box::new(ProgressReader { inner: file, progress }))?;
    if peeked.head.starts_with(&GZIP_MAGIC) {
        peeked = peek(Box::new(MultiGzDecoder::new(peeked.stream)))?;
    }
    // The decoder picks the encoding by the byte-order mark. UTF-16 without one is recognised by the zero bytes of
    // its ASCII characters, and the mark is put in front.
    let missing_mark: &[u8] = match peeked.head[..] {
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &[],
        [1..=255, 0, 1..=255, 0] => &[0xff, 0xfe],
        [0, 1..=255, 0, 1..=255] => &[0xfe, 0xff],
        _ => return Ok(peeked.stream),
    };
    let marked = missing_mark.chain(peeked.stream);
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(marked)))
}

struct Peeked<'a> {
    /// The first four bytes, or fewer if there are no more.
    head: Vec<u8>,
    /// The whole stream, `head` included.
    stream: Stream<'a>,
}

fn peek(mut stream: Stream) -> io::Result<Peeked> {
    let mut head = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut head)?;
    Ok(Peeked { head: head.clone(), stream: Box::new(Cursor::new(head).chain(stream)) })
}

struct ProgressReader<'a> {
    inner: Stream<'a>,
    progress: &'a dyn Fn(u64),
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        (self.progress)(count as u64);
        Ok(count)
    }
}
