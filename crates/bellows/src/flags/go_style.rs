//! Makes clap read a command line as Go's pflag does.

use super::values::Switch;
use clap::{Arg, ArgAction, Command};
use std::any::TypeId;
use std::ffi::OsString;
use std::time::Duration;

fn is<T: 'static>(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<T>()
}

/// A bare switch is true, and any other flag takes the next word even if it starts with a dash.
pub fn adapt(arg: Arg) -> Arg {
    if is::<Switch>(&arg) {
        arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
    } else if is::<Duration>(&arg) {
        arg.value_name("DURATION").allow_hyphen_values(true)
    } else {
        let is_option = arg.get_action().takes_values() && !arg.is_positional();
        arg.allow_hyphen_values(is_option)
    }
}

/// Turns underscores in names into dashes, and hexadecimal and octal integers into decimal ones.
pub fn respell(command: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut awaited: Option<&Arg> = None;
    let respell_word = |word: OsString| {
        let (Some(text), owner) = (word.to_str(), awaited.take()) else { return word };
        let Some(flag) = text.strip_prefix("--").filter(|_| owner.is_none()) else { return value(owner, text).into() };
        let (name, given) = flag.split_once('=').map_or((flag, None), |(name, given)| (name, Some(given)));
        let name = name.replace('_', "-");
        let arg = command.get_arguments().find(|arg| arg.get_long() == Some(&name));
        awaited = arg.filter(|arg| given.is_none() && arg.get_action().takes_values() && !is::<Switch>(arg));
        given.map_or(format!("--{name}"), |given| format!("--{name}={}", value(arg, given))).into()
    };
    words.into_iter().map(respell_word).collect()
}

fn value(arg: Option<&Arg>, text: &str) -> String {
    let is_integer = arg.is_some_and(|arg| is::<u8>(arg) || is::<u32>(arg) || is::<i32>(arg) || is::<usize>(arg));
    let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    let number = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => digits.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok()),
    };
    number.filter(|_| is_integer).map_or(text.into(), |number| format!("{sign}{number}"))
}
