//! Counts the steps of one evaluation, and ends one that Bellows cannot finish.
//!
//! The count is the thread's, because the interpreter gives a function nothing but its arguments.

use std::cell::Cell;
use std::fmt::Display;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelOptional, CelString, Kind};
use cel::common::value::Val;

/// The same figure as Kubernetes' cost limit, though the steps are not counted alike.
const MAX_STEPS: u64 = 1_000_000;

/// Values are copied, compared and dropped by recursion.
const MAX_VALUE_DEPTH: usize = 32;

const BYTES_PER_STEP: u64 = 8;

thread_local! {
    static STEPS: Cell<u64> = const { Cell::new(0) };
    static CAUSE: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn reset() {
    STEPS.set(0);
    CAUSE.set(None);
}

pub fn steps() -> u64 {
    STEPS.get()
}

/// Why the evaluation was given up, if it was.
pub fn take_cause() -> Option<String> {
    CAUSE.take()
}

/// Ends the evaluation as unsupported. Unlike other errors, `||`, `&&` and the macros do not absorb this one.
pub fn give_up(cause: impl Display) -> ExecutionError {
    CAUSE.set(Some(cause.to_string()));
    ExecutionError::Interrupted
}

pub fn charge(steps: u64) -> Result<(), ExecutionError> {
    STEPS.set(STEPS.get().saturating_add(steps));
    if STEPS.get() > MAX_STEPS {
        return Err(give_up(format_args!("it takes more than {MAX_STEPS} steps")));
    }
    Ok(())
}

pub fn steps_for_bytes(bytes: u64) -> u64 {
    1 + bytes / BYTES_PER_STEP
}

/// The steps that it takes to copy a value or to compare it with another.
pub fn weight(value: &dyn Val) -> Result<u64, ExecutionError> {
    let mut steps = 0;
    visit(value, 0, &mut |part| steps += steps_for_bytes(byte_length(part)))?;
    Ok(steps)
}

/// The length of a string or of bytes, and zero for any other value.
pub fn byte_length(value: &dyn Val) -> u64 {
    if let Some(text) = value.downcast_ref::<CelString>() {
        return text.inner().len() as u64;
    }
    value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len() as u64)
}

/// Calls `each` with a value and with everything in it.
pub fn visit(value: &dyn Val, depth: usize, each: &mut impl FnMut(&dyn Val)) -> Result<(), ExecutionError> {
    if depth > MAX_VALUE_DEPTH {
        return Err(give_up("a value is nested too deeply"));
    }
    each(value);
    if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::option) {
        return visit(inner, depth + 1, each);
    }
    let Some(collection) = value.as_iterable() else { return Ok(()) };
    let map = if value.get_type().kind() == Kind::Map { value.as_indexer() } else { None };
    let mut items = collection.iter();
    while let Some(item) = items.next() {
        visit(item, depth + 1, each)?;
        if let Some(map) = map {
            visit(map.get(item)?.as_ref(), depth + 1, each)?;
        }
    }
    Ok(())
}
