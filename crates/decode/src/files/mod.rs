//! Reads Kubernetes objects from files as people really have them. Files are streamed, so memory
//! follows what is kept of the objects and not the size of the file.

mod document;
mod json;
pub mod saved;
mod source;
mod yaml;

use bellows_model::Store;
use document::Loader;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The most that one object may take, as text. etcd itself stores at most 1.5 MiB.
const MAX_OBJECT_BYTES: usize = 32 << 20;
/// How deep YAML may nest. JSON that is not read is skipped without recursion.
const MAX_DEPTH: usize = 200;
const MAX_CONFIG_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", place.map(|place| place.to_string()).unwrap_or_default())]
pub struct FileError {
    pub file: String,
    pub place: Option<Place>,
    pub cause: String,
}

/// A line and a column, both counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, ":{}:{}", self.line, self.column)
    }
}

/// An error within a file whose name the caller adds.
#[derive(Debug)]
struct Problem {
    place: Option<Place>,
    cause: String,
}

impl Problem {
    fn at(place: Place, cause: impl Into<String>) -> Self {
        Self { place: Some(place), cause: cause.into() }
    }

    fn too_large(place: Place) -> Self {
        Self::at(place, format!("an object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20))
    }

    fn in_file(self, path: &Path) -> FileError {
        FileError { file: display_name(path), place: self.place, cause: self.cause }
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self { place: None, cause: error.to_string() }
    }
}

fn display_name(path: &Path) -> String {
    if source::is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The files behind a list of `--snapshot` arguments.
#[derive(Debug)]
pub struct SnapshotFiles {
    /// Each with whether it was found in a folder, where other files may lie about.
    files: Vec<(PathBuf, bool)>,
}

pub struct Loaded {
    pub store: Store,
    pub warnings: Vec<String>,
    /// If one of the files is a saved snapshot: its name, and the JSON of its fields other than the objects.
    pub saved: Option<(String, Vec<u8>)>,
}

/// An object of any kind, as its file has it.
pub type Manifest = serde_json::Value;

impl SnapshotFiles {
    pub fn find(paths: &[PathBuf]) -> Result<Self, FileError> {
        let mut files = Vec::new();
        for path in paths {
            if source::is_stdin(path) || !path.is_dir() {
                files.push((path.clone(), false));
            } else {
                files.extend(
                    source::manifests_in(path)
                        .map_err(|problem| problem.in_file(path))?
                        .into_iter()
                        .map(|it| (it, true)),
                );
            }
        }
        Ok(Self { files })
    }

    /// Their size on disk, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.files.iter().map(|(path, _)| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len())).sum()
    }

    /// `progress` is told of each run of bytes read. Of two objects with one name, the later wins.
    pub fn load(&self, progress: &dyn Fn(u64)) -> Result<Loaded, FileError> {
        let mut loaded = Loaded { store: Store::default(), warnings: Vec::new(), saved: None };
        for (path, is_in_folder) in &self.files {
            let mut loader = Loader::new(&mut loaded.store, *is_in_folder);
            let text = source::open(path, progress).map_err(Problem::from);
            text.and_then(|text| json::read(text, &mut loader)).map_err(|problem| problem.in_file(path))?;
            if let Some(fields) = loader.saved.take()
                && let Some((first, _)) = loaded.saved.replace((display_name(path), fields))
            {
                let cause = format!("only one saved snapshot can be read, and {first} is one too");
                return Err(Problem { place: None, cause }.in_file(path));
            }
            if loader.objects_seen == 0 {
                loaded.warnings.push(format!("{} holds no Kubernetes objects", display_name(path)));
            }
        }
        Ok(loaded)
    }

    /// Every object as it is written, with the name of its file.
    pub fn manifests(&self) -> Result<Vec<(String, Manifest)>, FileError> {
        let (mut all, mut unused) = (Vec::new(), Store::default());
        for (path, is_in_folder) in &self.files {
            let mut loader = Loader::new(&mut unused, *is_in_folder);
            loader.manifests = Some(Vec::new());
            let text = source::open(path, &|_| {}).map_err(Problem::from);
            text.and_then(|text| json::read(text, &mut loader)).map_err(|problem| problem.in_file(path))?;
            let manifests = loader.manifests.unwrap_or_default();
            // A pipeline whose renderer failed must not pass for a change that needs nothing.
            if manifests.is_empty() && !is_in_folder {
                return Err(Problem { place: None, cause: "it holds no Kubernetes manifests".into() }.in_file(path));
            }
            all.extend(manifests.into_iter().map(|manifest| (display_name(path), manifest)));
        }
        Ok(all)
    }
}

/// The text of a configuration file, in any encoding that a snapshot may have.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let read = || {
        let mut bytes = Vec::new();
        source::open(path, &|_| {})?.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_CONFIG_BYTES {
            return Err(Problem {
                place: None,
                cause: format!("it is larger than the limit of {} MiB", MAX_CONFIG_BYTES >> 20),
            });
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().map_err(|problem| problem.in_file(path))
}

/// `kubectl cluster-info dump` prints each container's log between lines that start like these.
const LOG_START: &[u8] = b"==== START logs for ";
const LOG_END: &[u8] = b"==== END logs for ";
