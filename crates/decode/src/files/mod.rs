//! Reads Kubernetes objects from YAML and JSON files, as `kubectl get` and `kubectl cluster-info dump` write them.
//! Files are streamed, so memory use depends on what is kept of the objects and not on the size of the file.
//!
//! `source` opens a file as UTF-8, `json` or `yaml` splits it into documents and list items, and `document` decodes
//! those by their kind. `partial` warns if the result is plainly not a whole cluster.

mod document;
mod error;
mod json;
mod partial;
pub mod saved;
mod source;
mod type_meta;
mod yaml;

#[allow(deprecated)]
pub use crate::compat::Place;
pub use error::{FileError, Position};

use bellows_model::Store;
use bellows_model::text::some_of;
use document::Loader;
use error::ParseError;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The largest text of one object. It bounds memory on bad input, and is far above the 1.5 MiB that etcd stores.
const MAX_OBJECT_BYTES: usize = 32 << 20;
/// How deep YAML may nest, since it is read by recursion. JSON that is not decoded is skipped without recursion.
const MAX_DEPTH: usize = 200;
/// A configuration file is read whole, so a wrong path such as `/dev/zero` must not be read for ever.
const MAX_CONFIG_BYTES: usize = 16 << 20;

/// `kubectl cluster-info dump` prints each container's log between lines that start like these.
const LOG_START: &[u8] = b"==== START logs for ";
const LOG_END: &[u8] = b"==== END logs for ";
/// Older versions end the dump with a line that starts like this.
const DUMP_END: &[u8] = b"Cluster info dumped to ";

/// A support bundle has hundreds of files, so a warning names only a few.
const FILES_SHOWN: usize = 3;

fn display_name(path: &Path) -> String {
    if source::is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The files that a list of `--snapshot` arguments names.
#[derive(Debug)]
pub struct SnapshotFiles {
    files: Vec<InputFile>,
}

#[derive(Debug)]
struct InputFile {
    path: PathBuf,
    /// It was found in a folder and not named by the user, so it may have nothing to do with Kubernetes.
    is_in_folder: bool,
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
    /// Each path is a file, a folder to search, or `-` for standard input.
    pub fn find(paths: &[PathBuf]) -> Result<Self, FileError> {
        let mut files = Vec::new();
        for path in paths {
            if source::is_stdin(path) || !path.is_dir() {
                files.push(InputFile { path: path.clone(), is_in_folder: false });
                continue;
            }
            for found in source::manifests_in(path).map_err(|error| error.in_file(path))? {
                files.push(InputFile { path: found, is_in_folder: true });
            }
        }
        Ok(Self { files })
    }

    /// Their size on disk. `None` if one is not a regular file, such as a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        let mut total = 0;
        for file in &self.files {
            let metadata = file.path.metadata().ok()?;
            if !metadata.is_file() {
                return None;
            }
            total += metadata.len();
        }
        Some(total)
    }

    /// `progress` is called with the size of each read. Of two objects with one kind and name, the later wins.
    pub fn load(&self, progress: &dyn Fn(u64)) -> Result<Loaded, FileError> {
        let mut loaded = Loaded { store: Store::default(), warnings: Vec::new(), saved: None };
        let mut without_objects = Vec::new();
        let mut without_kinds = Vec::new();
        let mut of_other_kinds = Vec::new();
        for file in &self.files {
            let mut loader = Loader::new(&mut loaded.store, file.is_in_folder);
            file.read(&mut loader, progress)?;
            if let Some(fields) = loader.saved.take() {
                if let Some((first, _)) = &loaded.saved {
                    let cause = format!("only one saved snapshot can be read, and {first} is one too");
                    return Err(ParseError::whole_file(cause).in_file(&file.path));
                }
                loaded.saved = Some((display_name(&file.path), fields));
            }
            if loader.has_skipped_items_without_kind {
                without_kinds.push(display_name(&file.path));
            } else if loader.objects_seen == 0 {
                without_objects.push(display_name(&file.path));
            } else if loader.objects_seen == loader.documents_skipped {
                of_other_kinds.push(display_name(&file.path));
            }
        }
        // A saved snapshot is whole, or has kept the warnings of the files that it was made from.
        if loaded.saved.is_none() {
            loaded.warnings = partial::warnings(loaded.store.snapshot());
        }
        // Beside the files of a cluster, those of other kinds are usual. Alone, they are an error answer or the wrong file.
        if !of_other_kinds.is_empty() && of_other_kinds.len() + without_objects.len() == self.files.len() {
            let files = some_of(&of_other_kinds, FILES_SHOWN);
            loaded.warnings.push(format!("nothing in {files} is of a kind that Bellows reads, such as Node or Pod"));
        }
        if !without_kinds.is_empty() {
            let files = some_of(&without_kinds, FILES_SHOWN);
            loaded.warnings.push(format!("the objects in {files} have no kind, and were skipped"));
        }
        if !without_objects.is_empty() {
            let verb = if without_objects.len() == 1 { "holds" } else { "hold" };
            loaded.warnings.push(format!("{} {verb} no Kubernetes objects", some_of(&without_objects, FILES_SHOWN)));
        }
        Ok(loaded)
    }

    /// Every object as it is written, with the name of its file.
    pub fn manifests(&self) -> Result<Vec<(String, Manifest)>, FileError> {
        let mut all = Vec::new();
        let mut unused_store = Store::default();
        for file in &self.files {
            let mut loader = Loader::new(&mut unused_store, file.is_in_folder);
            loader.manifests = Some(Vec::new());
            file.read(&mut loader, &|_| {})?;
            let manifests = loader.manifests.unwrap_or_default();
            // If `helm template` fails in a pipeline, its empty output must not look like a change that needs no nodes.
            if manifests.is_empty() && !file.is_in_folder {
                return Err(ParseError::whole_file("it holds no Kubernetes manifests").in_file(&file.path));
            }
            all.extend(manifests.into_iter().map(|manifest| (display_name(&file.path), manifest)));
        }
        Ok(all)
    }
}

impl InputFile {
    fn read(&self, loader: &mut Loader, progress: &dyn Fn(u64)) -> Result<(), FileError> {
        let stream = source::open(&self.path, progress).map_err(|error| ParseError::from(error).in_file(&self.path))?;
        json::read(stream, loader).map_err(|error| error.in_file(&self.path))
    }
}

/// The text of a configuration file, in any encoding that a snapshot may have.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    read_bounded_text(path).map_err(|error| error.in_file(path))
}

fn read_bounded_text(path: &Path) -> Result<String, ParseError> {
    let mut bytes = Vec::new();
    source::open(path, &|_| {})?.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_CONFIG_BYTES {
        return Err(ParseError::whole_file(format!("it is larger than the limit of {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
