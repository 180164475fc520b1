//! Earlier names of what this crate exports, kept so that programs written against them still build.

use crate::{ExplainInput, Explanation, Subject, UnneededTimes};
use std::time::Duration;

#[deprecated(note = "renamed to `ExplainInput`")]
pub type Situation = ExplainInput;

#[deprecated(note = "use `Explanation::new`")]
pub fn explain(input: &ExplainInput, subject: &Subject, waits: [Duration; 2]) -> Result<Explanation, String> {
    let [ready, unready] = waits;
    Explanation::new(input, subject, UnneededTimes { ready, unready })
}

pub(crate) mod what_if {
    use crate::ExplainInput;
    use crate::what_if::WhatIfInput;
    use bellows_model::Plan;

    #[deprecated(note = "renamed to `WhatIfInput`")]
    pub type Supposition = WhatIfInput;

    #[deprecated(note = "use `simulate`")]
    pub fn suppose(actual: &ExplainInput, changes: &WhatIfInput) -> Result<(ExplainInput, Plan), String> {
        let outcome = crate::what_if::simulate(actual, changes)?;
        Ok((outcome.input, outcome.plan))
    }
}
