//! The CEL expressions with which device classes and resource claims select devices.
//!
//! The `cel` crate parses and evaluates them. This crate adds Kubernetes' `device` variable and functions (`library/`),
//! and a bound on the cost (`meter.rs`), for which `rewrite.rs` changes each expression once after parsing. Where the
//! scheduler's answer is not known, the result is an unsupported error and never a guess.

mod budget;
mod call;
mod device;
mod error;
mod library;
mod meter;
mod reads;
mod rewrite;
mod sorted_map;

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use bellows_model::Device;
use cel::common::types::CelBool;
use cel::{Context, IdedExpr, Value};
use rustc_hash::FxHashMap;

pub use budget::StepBudget;
pub use error::SelectorError;
use reads::Reads;

/// The API server's limit.
const MAX_TEXT_BYTES: usize = 10 * 1024;

/// How much text the memo of compiled selectors may stand for. It is emptied when it is full.
const MEMO_BYTES: usize = 2 << 20;

/// What each entry counts for besides its text, so that short texts fill the memo too.
const MEMO_BYTES_PER_ENTRY: usize = 128;

/// The parser and the interpreter recurse, with frames that are large in a debug build, and a thread may have only
/// 2 MiB. They get a stack of their own where the thread's is too small. Its pages take memory only once touched.
const PARSER_STACK_BYTES: usize = 64 << 20;
const STACK_BYTES_PER_LEVEL: usize = if cfg!(debug_assertions) { 96 << 10 } else { 16 << 10 };

/// A compiled expression.
pub struct Selector {
    text: Box<str>,
    expression: IdedExpr,
    reads: Reads,
    stack_bytes: usize,
}

#[derive(Default)]
struct Memo {
    compiled: FxHashMap<Box<str>, Result<Arc<Selector>, SelectorError>>,
    bytes: usize,
}

static MEMO: LazyLock<Mutex<Memo>> = LazyLock::new(Mutex::default);

impl Selector {
    /// Compiles `text`, or returns what an earlier call made of it.
    pub fn compile(text: &str) -> Result<Arc<Selector>, SelectorError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(SelectorError::failed(format_args!("it is longer than {MAX_TEXT_BYTES} bytes")));
        }
        let memo = || MEMO.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = memo().compiled.get(text) {
            return known.clone();
        }
        let compiled = stacker::grow(PARSER_STACK_BYTES, || Selector::parse(text)).map(Arc::new);
        let mut memo = memo();
        if memo.bytes > MEMO_BYTES {
            *memo = Memo::default();
        }
        memo.bytes += text.len() + MEMO_BYTES_PER_ENTRY;
        memo.compiled.insert(text.into(), compiled.clone());
        compiled
    }

    fn parse(text: &str) -> Result<Selector, SelectorError> {
        let parsed =
            library::environment().parser().parse(text).map_err(|errors| SelectorError::from_parser(&errors))?;
        let expression = rewrite::rewrite(&parsed)?;
        // The extra levels are for the functions that an expression calls.
        let stack_bytes = (rewrite::depth(&expression) + 4) * STACK_BYTES_PER_LEVEL;
        Ok(Selector { text: text.into(), expression, reads: Reads::of(&parsed), stack_bytes })
    }

    /// Whether the expression is true of a device that `driver` publishes.
    pub fn matches(&self, driver: &str, device: &Device) -> Result<bool, SelectorError> {
        meter::reset();
        let mut context = Context::with_env(Arc::clone(library::environment()));
        context.add_variable_as_val(device::VARIABLE, device::variable(driver, device, &self.reads)?);
        stacker::maybe_grow(self.stack_bytes, self.stack_bytes, || {
            let value = Value::resolve_val(&self.expression, &context).map_err(SelectorError::from_interpreter)?;
            match value.downcast_ref::<CelBool>() {
                Some(answer) => Ok(*answer.inner()),
                None => {
                    let found = value.get_type().name();
                    Err(SelectorError::failed(format_args!("the result is of type {found}, not bool")))
                }
            }
        })
    }

    /// Like [`Self::matches`], and adds the steps that it took to `steps`.
    pub fn matches_counting(&self, driver: &str, device: &Device, steps: &mut u64) -> Result<bool, SelectorError> {
        let matches = self.matches(driver, device);
        *steps = steps.saturating_add(meter::steps());
        matches
    }

    /// False only if no attribute or capacity of this name, in any domain, can affect the result.
    pub fn may_read(&self, name: &str) -> bool {
        self.reads.includes(name.split_once('/').map_or(name, |(_domain, unqualified)| unqualified))
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Selector").field(&self.text).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_compiled_once_until_the_memo_is_full() {
        let first = Selector::compile("1 < 2").unwrap();
        assert!(Arc::ptr_eq(&first, &Selector::compile("1 < 2").unwrap()));
        let padding = " ".repeat(MAX_TEXT_BYTES - 20);
        for number in 0..MEMO_BYTES / padding.len() + 2 {
            Selector::compile(&format!("{number} < 2{padding}")).unwrap();
        }
        assert!(!Arc::ptr_eq(&first, &Selector::compile("1 < 2").unwrap()));
        assert!(MEMO.lock().unwrap().bytes < MEMO_BYTES);
    }
}
