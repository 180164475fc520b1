//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `CloudProvider`")]
pub use crate::CloudProvider as Provider;

#[deprecated(note = "renamed to `OverlayProvider`")]
pub use crate::OverlayProvider as Overlaid;
