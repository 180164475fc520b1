//! Earlier names of what this crate exports, kept so that programs written against them still build.

#[deprecated(note = "renamed to `ExplainInput`")]
pub type Situation = crate::ExplainInput;

pub(crate) mod what_if {
    #[deprecated(note = "renamed to `WhatIfInput`")]
    pub type Supposition = crate::what_if::WhatIfInput;
}
