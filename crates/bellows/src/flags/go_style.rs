//! Makes clap read a command line as Go's pflag does, so that upstream's command lines work unchanged.

use super::values::Switch;
use clap::{Arg, ArgAction, Command};
use std::any::TypeId;
use std::ffi::OsString;
use std::time::Duration;

fn has_type<T: 'static>(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<T>()
}

fn is_integer(flag: &Arg) -> bool {
    has_type::<u8>(flag) || has_type::<u32>(flag) || has_type::<i32>(flag) || has_type::<usize>(flag)
}

/// A bare switch is true, and any other flag takes the next argument even if it starts with a dash.
pub fn adapt(flag: Arg) -> Arg {
    if has_type::<Switch>(&flag) {
        flag.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
    } else if has_type::<Duration>(&flag) {
        flag.value_name("DURATION").allow_hyphen_values(true)
    } else {
        let is_option = flag.get_action().takes_values() && !flag.is_positional();
        flag.allow_hyphen_values(is_option)
    }
}

/// Turns underscores in flag names into dashes, and hexadecimal and octal integers into decimal ones.
pub fn normalize(command: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut normalized = Vec::new();
    // The flag whose value is the next argument, as in `--name value`.
    let mut awaiting_value: Option<&Arg> = None;
    for arg in args {
        let previous_flag = awaiting_value.take();
        let Some(text) = arg.to_str() else {
            normalized.push(arg);
            continue;
        };
        if previous_flag.is_some() {
            normalized.push(normalize_value(previous_flag, text).into());
            continue;
        }
        let Some(text) = text.strip_prefix("--") else {
            normalized.push(arg);
            continue;
        };
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (text, None),
        };
        let name = name.replace('_', "-");
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(&name));
        if let Some(value) = value {
            normalized.push(format!("--{name}={}", normalize_value(flag, value)).into());
        } else {
            normalized.push(format!("--{name}").into());
            awaiting_value = flag.filter(|flag| flag.get_action().takes_values() && !has_type::<Switch>(flag));
        }
    }
    normalized
}

fn normalize_value(flag: Option<&Arg>, text: &str) -> String {
    if flag.is_some_and(is_integer)
        && let Some(decimal) = to_decimal(text)
    {
        return decimal;
    }
    text.into()
}

/// `None` unless the text is a hexadecimal or octal integer, as Go writes them.
fn to_decimal(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = &text[sign.len()..];
    let number = match unsigned.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => u64::from_str_radix(unsigned.strip_prefix('0')?, 8).ok()?,
    };
    Some(format!("{sign}{number}"))
}
