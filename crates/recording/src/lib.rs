//! The file that `--record` writes: what planning reads, as it changes.
//!
//! The file is a series of *blocks*, each a gzip member with its own checksum, so `zcat` prints it. A block holds
//! *frames*, one JSON object to a line. A *full* block has the whole cluster in one frame, and the blocks after it have
//! what has changed since the frame before. Reading can start at any full block. That is how a file loses its oldest
//! part, how a restart goes on with it, and how a reader gets past damage.
//!
//! A frame stores the model's types under their serde names, so a change to one of them must leave
//! `crates/recording/tests/fixtures/recording-v1.gz` readable.

mod block;
mod file;
mod frame;
mod groups;
mod reader;
mod writer;

pub use file::file_at;
pub use frame::{Entry, Source};
pub use groups::Groups;
pub use reader::read;
pub use writer::{MIN_SIZE_LIMIT, Moment, Writer};
