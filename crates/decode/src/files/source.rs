//! Finds files and turns them into UTF-8.

use super::Problem;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

pub(super) type Stream<'a> = Box<dyn Read + 'a>;

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The YAML and JSON files below a folder, in order. Hidden ones, such as macOS's `._` twins, are left out.
pub(super) fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let entry = entry.map_err(|error| Problem { place: None, cause: error.to_string() })?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let name = name.strip_suffix(".gz").unwrap_or(&name);
        if entry.file_type().is_file()
            && [".yaml", ".yml", ".json", ".jsonl", ".ndjson"].iter().any(|it| name.ends_with(it))
        {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        return Err(Problem { place: None, cause: "the folder holds no .yaml, .yml or .json file".into() });
    }
    Ok(files)
}

pub(super) fn open<'a>(path: &Path, progress: &'a dyn Fn(u64)) -> io::Result<Stream<'a>> {
    let file: Stream = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let (mut head, mut stream) = peek(Box::new(Counted { inner: file, progress }))?;
    if head.starts_with(&[0x1f, 0x8b]) {
        (head, stream) = peek(Box::new(MultiGzDecoder::new(stream)))?;
    }
    // UTF-16 without a byte-order mark still shows its zero bytes. Give it the mark that it lacks.
    let mark: &[u8] = match head[..] {
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &[],
        [1..=255, 0, 1..=255, 0] => &[0xff, 0xfe],
        [0, 1..=255, 0, 1..=255] => &[0xfe, 0xff],
        _ => return Ok(stream),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(mark.chain(stream))))
}

/// The first four bytes, and the stream with them still in it.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

struct Counted<'a> {
    inner: Stream<'a>,
    progress: &'a dyn Fn(u64),
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&count| (self.progress)(count as u64))
    }
}
