//! Bounds the steps of many evaluations together.

use crate::{Selector, SelectorError};
use bellows_model::Device;

/// One evaluation is bounded, but there may be one for each of the cluster's devices. So a selector has this many steps for
/// all of them, and [`STEPS_PER_DEVICE`] more for each, which is plenty for a plain comparison.
const STEPS_PER_SELECTOR: u64 = 2_000_000;
const STEPS_PER_DEVICE: u64 = 200;

/// What is left for one selector in one plan.
#[derive(Debug)]
pub struct StepBudget {
    spent: u64,
    allowed: u64,
}

impl Default for StepBudget {
    fn default() -> Self {
        Self { spent: 0, allowed: STEPS_PER_SELECTOR }
    }
}

impl StepBudget {
    /// Like [`Selector::matches`]. Once the budget is spent, the selector counts as unsupported.
    pub fn matches(&mut self, selector: &Selector, driver: &str, device: &Device) -> Result<bool, SelectorError> {
        if self.spent > self.allowed {
            return Err(SelectorError::unsupported("it takes too many steps over all of the cluster's devices"));
        }
        self.allowed += STEPS_PER_DEVICE;
        selector.matches_counting(driver, device, &mut self.spent)
    }
}
