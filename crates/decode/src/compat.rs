//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `Position`")]
pub type Place = crate::files::Position;
