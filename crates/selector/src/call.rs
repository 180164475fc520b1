//! The functions that a rewritten expression calls. No text can name them, since their names start with `@`.

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelDouble, CelMap, CelOptional, CelString, CelUInt, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use crate::library::{self, Arguments, Outcome, equality, exactly};
use crate::meter::{self, byte_length, give_up, steps_for_bytes, weight};
use crate::sorted_map::SortedMap;

pub const CHARGE: &str = "@charge";
pub const LOOP: &str = "@loop";
pub const FUNCTION: &str = "@function";
pub const MEMBER_FUNCTION: &str = "@memberFunction";
pub const LOOK_UP_IN: &str = "@lookUpIn";
pub const TEST_PRESENCE_IN: &str = "@testPresenceIn";
pub const REQUIRE_OPTIONAL: &str = "@requireOptional";
pub const IS_NONE: &str = "@isNone";
pub const UNWRAP: &str = "@unwrap";
pub const EQUALS: &str = "@equals";
pub const DIFFERS: &str = "@differs";
pub const CONTAINS: &str = "@contains";

/// `replace` has the most: its receiver and three more.
const MAX_ARGUMENTS: usize = 4;

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let mut add = |name: &str, count: usize, function: Function| {
        let types: Vec<_> = (0..count).map(|_| DYN_TYPE).collect();
        env.add_overload(name, &format!("{name}/{count}"), types, function)
    };
    add(CHARGE, 1, charge)?;
    add(LOOP, 2, start_loop)?;
    add(LOOK_UP_IN, 1, |arguments| operand_of_lookup(arguments, false))?;
    add(TEST_PRESENCE_IN, 1, |arguments| operand_of_lookup(arguments, true))?;
    add(REQUIRE_OPTIONAL, 1, require_optional)?;
    add(IS_NONE, 1, is_none)?;
    add(UNWRAP, 1, unwrap)?;
    add(EQUALS, 2, equality::equals)?;
    add(DIFFERS, 2, equality::differs)?;
    add(CONTAINS, 2, equality::contains)?;
    for count in 0..=MAX_ARGUMENTS {
        add(FUNCTION, 1 + count, |arguments| call(arguments, false))?;
        add(MEMBER_FUNCTION, 1 + count, |arguments| call(arguments, true))?;
    }
    Ok(())
}

/// Pays for a value. It gives up on the two kinds that Kubernetes and the interpreter compare differently.
fn charge<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [value] = exactly(arguments)?;
    meter::charge(weight(value.as_ref())?)?;
    if value.downcast_ref::<CelDouble>().is_some_and(|number| number.is_nan()) {
        return Err(give_up("NaN is not supported"));
    }
    let inner = value.downcast_ref::<CelOptional>().and_then(CelOptional::option);
    if inner.is_some_and(|inner| inner.downcast_ref::<CelOptional>().is_some()) {
        return Err(give_up("an optional of an optional is not supported"));
    }
    Ok(value)
}

/// Pays for every turn of a loop, and fixes the order of a map's keys.
fn start_loop<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [range, body] = exactly(arguments)?;
    let body = body.downcast_ref::<CelUInt>().map_or(0, |steps| *steps.inner());
    meter::charge(weight(range.as_ref())? + length(range.as_ref()).saturating_mul(body))?;
    match range.downcast_ref::<CelMap>() {
        Some(map) => Ok(CowVal::owned(SortedMap::new(map.clone()))),
        None => Ok(range),
    }
}

/// The interpreter fails where `has()` or an optional looks into a value that has no members. Kubernetes finds nothing.
fn operand_of_lookup<'b, 'v>(arguments: Arguments<'b, 'v>, tests_presence: bool) -> Outcome<'b, 'v> {
    let [operand] = exactly(arguments)?;
    let searched = match operand.downcast_ref::<CelOptional>() {
        Some(optional) => optional.option(),
        None if tests_presence => Some(operand.as_ref()),
        None => None,
    };
    let is_optional = operand.downcast_ref::<CelOptional>().is_some();
    if is_optional && tests_presence && searched.is_some_and(equality::is_map_of_domains) {
        return Err(give_up("looking for a domain in an optional is not supported"));
    }
    if let Some(value) = searched
        && value.as_indexer().is_none()
    {
        return Err(give_up(format_args!("looking for a member of a {} is not supported", value.get_type().name())));
    }
    Ok(operand)
}

fn require_optional<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [value] = exactly(arguments)?;
    match value.downcast_ref::<CelOptional>() {
        Some(_) => Ok(value),
        None => Err(library::wrong_type(value.as_ref(), "optional")),
    }
}

fn is_none<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [value] = exactly(arguments)?;
    let is_none = value.downcast_ref::<CelOptional>().is_some_and(|optional| optional.option().is_none());
    Ok(CowVal::owned(CelBool::from(is_none)))
}

/// Kubernetes' `orValue` passes a value that is no optional through.
fn unwrap<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [value] = exactly(arguments)?;
    match value.downcast_ref::<CelOptional>().and_then(CelOptional::option) {
        Some(inner) => charge(vec![CowVal::Owned(inner.clone_as_boxed())]),
        None => Ok(value),
    }
}

/// Calls the function that the first argument names with the others.
fn call<'b, 'v>(mut arguments: Arguments<'b, 'v>, is_member: bool) -> Outcome<'b, 'v> {
    let name = arguments.remove(0);
    let name = name.downcast_ref::<CelString>().map_or("", |name| name.inner());
    if name == library::lists::RANGE {
        return charge(vec![library::lists::range(arguments)?]);
    }
    let declared = library::environment().function(name);
    let Some(function) = declared.and_then(|declared| declared.find_overload(is_member, &arguments)) else {
        let types = arguments.iter().map(|argument| argument.get_type().name().to_owned()).collect();
        return Err(ExecutionError::no_such_overload(name, types));
    };
    refuse_known_differences(name, &arguments)?;
    meter::charge(steps_beyond_linear(name, &arguments)?)?;
    charge(vec![function(arguments)?])
}

/// Gives up on the calls for which the interpreter's function and Kubernetes' have different answers.
fn refuse_known_differences(name: &str, arguments: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    match (name, arguments) {
        ("string", [value]) if value.downcast_ref::<CelDouble>().is_some() => {
            Err(give_up("string() of a double is not supported"))
        }
        ("bool", [text]) if text.downcast_ref::<CelString>().is_some_and(|text| matches!(text.inner(), "T" | "F")) => {
            Err(give_up("bool() of a capital letter is not supported"))
        }
        ("double", [text]) if text.downcast_ref::<CelString>().is_some_and(|text| text.contains(['_', 'x', 'X'])) => {
            Err(give_up("double() of a number in hexadecimal or with underscores is not supported"))
        }
        ("indexOf" | "lastIndexOf", [text, _, offset]) => {
            if !(0..length(text.as_ref()) as i64).contains(&library::integer(offset.as_ref())?) {
                return Err(give_up(format_args!("{name}() from outside the string is not supported")));
            }
            Ok(())
        }
        ("distinct" | "sets.contains" | "sets.equivalent" | "sets.intersects", _) => {
            arguments.iter().try_for_each(|argument| equality::require_plain(argument.as_ref()))
        }
        _ => Ok(()),
    }
}

/// The steps of a call whose work or result can be far larger than its arguments. Patterns pay in `regex.rs`.
fn steps_beyond_linear(name: &str, arguments: &[CowVal<'_, '_>]) -> Result<u64, ExecutionError> {
    let bytes = |value: &CowVal<'_, '_>| byte_length(value.as_ref());
    let items = |value: &CowVal<'_, '_>| length(value.as_ref());
    Ok(match (name, arguments) {
        ("replace", [text, from, to, ..]) => steps_for_bytes((1 + bytes(text) / bytes(from).max(1)) * bytes(to)),
        ("join", [list, separator]) => steps_for_bytes(items(list) * bytes(separator)),
        ("split", [text, ..]) => bytes(text),
        ("indexOf" | "lastIndexOf", [text, part, ..]) if text.get_type().kind() == Kind::String => {
            steps_for_bytes(bytes(text) * bytes(part))
        }
        ("flatten", [list, depth]) => items(list).saturating_mul(library::integer(depth.as_ref())?.unsigned_abs()),
        ("distinct", [list]) => items(list) * weight(list.as_ref())?,
        ("sets.contains" | "sets.equivalent" | "sets.intersects", [left, right]) => {
            items(left) * weight(right.as_ref())?
        }
        _ => 0,
    })
}

fn length(value: &dyn Val) -> u64 {
    value.as_sizer().map_or(0, |sizer| sizer.size().inner().unsigned_abs())
}
