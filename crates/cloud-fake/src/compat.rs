//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `OfflineProvider`")]
pub use crate::OfflineProvider as PaperCloud;
