//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `ListScope`")]
pub type Scope = crate::live::ListScope;

#[deprecated(note = "renamed to `WatchEvent`")]
pub use crate::live::WatchEvent as Change;

#[deprecated(note = "moved to `bellows_decode`")]
pub use bellows_decode::{DecodeError, decode, files};
