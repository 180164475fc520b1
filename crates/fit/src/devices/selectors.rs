//! Evaluates CEL selectors, once for each kind of device.

use super::pools::PoolDevice;
use bellows_model::Str;
use bellows_selector::{Selector, SelectorError, StepBudget};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

/// The kinds are searched one by one. A selector that tells more apart, as by their uuids, is evaluated for each device.
const MAX_KINDS_REMEMBERED: usize = 32;

/// How much of a selector's text a message quotes.
const QUOTED_CHARS: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SelectorId(usize);

/// Why a selector gave no answer. It stands for a message in [`Selectors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectorFault {
    message: u32,
    /// The scheduler has the same error. Otherwise it is Bellows that cannot evaluate the selector.
    pub is_scheduler_error: bool,
}

#[derive(Debug, Default)]
pub(super) struct Selectors {
    ids: FxHashMap<Str, SelectorId>,
    entries: Vec<Entry>,
    faults: Vec<String>,
}

#[derive(Debug)]
struct Entry {
    text: Str,
    compiled: Result<Arc<Selector>, SelectorFault>,
    answers: Vec<Answer>,
    /// The first on each driver's devices, and under `None` the first that is Bellows' own. Later ones share those, so that
    /// their messages do not pile up.
    faults: FxHashMap<Option<Str>, SelectorFault>,
    budget: StepBudget,
}

/// It holds for every device that the selector cannot tell from this one.
#[derive(Debug)]
struct Answer {
    driver: Str,
    device: PoolDevice,
    matches: Result<bool, SelectorFault>,
}

impl Selectors {
    pub fn compile(&mut self, text: &Str) -> Result<SelectorId, SelectorFault> {
        let id = *self.ids.entry(text.clone()).or_insert_with(|| {
            let compiled = Selector::compile(text).map_err(|error| unsupported(&mut self.faults, text, error));
            self.entries.push(Entry {
                text: text.clone(),
                compiled,
                answers: Vec::new(),
                faults: FxHashMap::default(),
                budget: StepBudget::default(),
            });
            SelectorId(self.entries.len() - 1)
        });
        self.entries[id.0].compiled.as_ref().map(|_| id).map_err(|fault| *fault)
    }

    /// As in the scheduler, the first selector that is false ends the evaluation.
    pub fn match_all(&mut self, ids: &[SelectorId], driver: &Str, device: &PoolDevice) -> Result<bool, SelectorFault> {
        for &id in ids {
            if !self.matches(id, driver, device)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn matches(&mut self, id: SelectorId, driver: &Str, device: &PoolDevice) -> Result<bool, SelectorFault> {
        let Entry { text, compiled, answers, faults, budget } = &mut self.entries[id.0];
        let selector = compiled.as_ref().map_err(|fault| *fault)?;
        let is_same_kind = |answer: &&Answer| answer.driver == *driver && look_alike(selector, &answer.device, device);
        if let Some(answer) = answers.iter().find(is_same_kind) {
            return answer.matches;
        }
        let matches = budget.matches(selector, driver, device.device()).map_err(|error| {
            if error.is_unsupported() {
                *faults.entry(None).or_insert_with(|| unsupported(&mut self.faults, text, &error))
            } else {
                *faults.entry(Some(driver.clone())).or_insert_with(|| failed(&mut self.faults, text, driver, &error))
            }
        });
        if answers.len() < MAX_KINDS_REMEMBERED {
            answers.push(Answer { driver: driver.clone(), device: device.clone(), matches });
        }
        matches
    }

    pub fn describe(&self, fault: SelectorFault) -> &str {
        &self.faults[fault.message as usize]
    }
}

fn unsupported(faults: &mut Vec<String>, text: &str, cause: impl Display) -> SelectorFault {
    faults.push(format!("the selector {} cannot be evaluated: {cause}", quote(text)));
    SelectorFault { message: faults.len() as u32 - 1, is_scheduler_error: false }
}

fn failed(faults: &mut Vec<String>, text: &str, driver: &str, error: &SelectorError) -> SelectorFault {
    faults.push(format!("the selector {} fails on a device of {driver}: {error}", quote(text)));
    SelectorFault { message: faults.len() as u32 - 1, is_scheduler_error: true }
}

/// On one line, and cut short.
fn quote(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let shown: String = line.chars().take(QUOTED_CHARS).collect();
    if shown.len() < line.len() { format!("`{shown}…`") } else { format!("`{shown}`") }
}

/// Whether two devices differ only in values that the selector does not read.
fn look_alike(selector: &Selector, a: &PoolDevice, b: &PoolDevice) -> bool {
    let (a, b) = (a.device(), b.device());
    a.allows_multiple_allocations == b.allows_multiple_allocations
        && agree_where_read(selector, &a.attributes, &b.attributes)
        && agree_where_read(selector, &a.capacity, &b.capacity)
}

fn agree_where_read<T: PartialEq>(selector: &Selector, a: &BTreeMap<Str, T>, b: &BTreeMap<Str, T>) -> bool {
    a.len() == b.len()
        && a.iter().zip(b).all(|((name, value), (other_name, other))| {
            name == other_name && (value == other || !selector.may_read(name))
        })
}
