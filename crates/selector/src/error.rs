//! Why a selector has no answer.

use std::fmt::{self, Display};
use std::sync::Arc;

use cel::{ExecutionError, ParseErrors};

use crate::meter;

/// A cause may quote the expression or a value, and ends up in Events and log lines.
const MAX_CAUSE_CHARS: usize = 160;

/// Why a selector could not be compiled, or has no answer for a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelectorError {
    cause: Arc<str>,
    unsupported: bool,
}

impl SelectorError {
    /// True if Bellows cannot evaluate the selector, though the scheduler may. False if Kubernetes fails on it too.
    pub fn is_unsupported(&self) -> bool {
        self.unsupported
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        SelectorError { cause: one_short_line(&cause.to_string()).into(), unsupported: false }
    }

    pub(crate) fn unsupported(cause: impl Display) -> Self {
        SelectorError { unsupported: true, ..SelectorError::failed(cause) }
    }

    pub(crate) fn from_parser(errors: &ParseErrors) -> Self {
        if errors.errors.iter().any(|error| error.msg.contains("Recursion limit")) {
            return SelectorError::nested_too_deeply();
        }
        let Some(first) = errors.errors.first() else { return SelectorError::failed("it is not valid CEL") };
        let (line, column) = first.pos;
        // The parser goes on to list every token that it would have taken.
        let message = first.msg.trim_start_matches("Syntax error: ").split(" expecting {").next().unwrap_or_default();
        SelectorError::failed(format_args!("it is not valid CEL at line {line}, column {column}: {message}"))
    }

    pub(crate) fn nested_too_deeply() -> Self {
        SelectorError::unsupported("it is nested too deeply")
    }

    pub(crate) fn from_interpreter(error: ExecutionError) -> Self {
        if let Some(cause) = meter::take_cause() {
            return SelectorError::unsupported(cause);
        }
        match error {
            ExecutionError::NoSuchKey(key) => SelectorError::failed(format_args!("no such key: {key}")),
            ExecutionError::NoSuchOverload(call) => {
                let name = match call.function() {
                    "_._" => "a field selection",
                    "_[_]" => "an index",
                    other => other.trim_matches(['_', '@']),
                };
                SelectorError::failed(format_args!("wrong types for {name}: {}", call.argument_types().join(", ")))
            }
            ExecutionError::UnexpectedType { got, want } => {
                SelectorError::failed(format_args!("wrong type: {got} in place of {want}"))
            }
            ExecutionError::UnsupportedBinaryOperator(operator, left, right) => SelectorError::failed(format_args!(
                "wrong types for {operator}: {}, {}",
                left.type_of(),
                right.type_of()
            )),
            ExecutionError::FunctionError { function, message } => {
                SelectorError::failed(format_args!("{function}(): {message}"))
            }
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                SelectorError::failed("division by zero")
            }
            ExecutionError::Overflow(..) => SelectorError::failed("a number overflows"),
            ExecutionError::IndexOutOfBounds(_) => SelectorError::failed("an index is out of range"),
            // Kubernetes lets these two pass.
            ExecutionError::DuplicateKey(_) => SelectorError::unsupported("a map has a key twice"),
            ExecutionError::UnsupportedKeyType(key) => {
                SelectorError::unsupported(format_args!("a key of type {} is not supported", key.type_of()))
            }
            other => SelectorError::unsupported(other),
        }
    }
}

fn one_short_line(text: &str) -> String {
    let mut line: String = text.chars().take(MAX_CAUSE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(MAX_CAUSE_CHARS).is_some() {
        line.push_str("...");
    }
    line
}

impl Display for SelectorError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for SelectorError {}
