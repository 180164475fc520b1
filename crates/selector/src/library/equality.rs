//! `==`, `!=` and `in`. In CEL, values of different types are unequal. In Kubernetes, it is an error to ask whether a
//! quantity, version or address equals a value of another type.

use cel::ExecutionError;
use cel::common::types::{CelBool, CelMap, CelOptional, Kind};
use cel::common::value::{CowVal, Val};

use super::quantity::Quantity;
use super::{Arguments, Outcome, exactly, lists};
use crate::meter::{self, give_up};

pub fn equals<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [left, right] = exactly(arguments)?;
    match compare(left.as_ref(), right.as_ref())? {
        Some(equal) => Ok(CowVal::owned(CelBool::from(equal))),
        None => Err(wrong_types("==", left.as_ref(), right.as_ref())),
    }
}

/// True also where `==` is an error.
pub fn differs<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [left, right] = exactly(arguments)?;
    Ok(CowVal::owned(CelBool::from(compare(left.as_ref(), right.as_ref())? != Some(true))))
}

pub fn contains<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [wanted, collection] = exactly(arguments)?;
    let (wanted, collection) = (wanted.as_ref(), collection.as_ref());
    let Some(container) = collection.as_container() else { return Err(wrong_types("in", wanted, collection)) };
    // Kubernetes fails on these wherever it would hash them.
    if wanted.get_type().kind() == Kind::Bytes {
        return Err(unsupported(wanted));
    }
    if collection.get_type().kind() == Kind::Map || !is_strict(wanted) {
        require_plain(wanted)?;
        return Ok(CowVal::owned(CelBool::from(container.contains(wanted)?)));
    }
    let mut found = false;
    for item in lists::items(collection) {
        // Kubernetes' answer then depends on whether it could turn the list into a set beforehand.
        found |= compare(wanted, item)?.ok_or_else(|| unsupported(wanted))?;
    }
    Ok(CowVal::owned(CelBool::from(found)))
}

/// `None` where Kubernetes has an error.
pub fn compare(left: &dyn Val, right: &dyn Val) -> Result<Option<bool>, ExecutionError> {
    if !is_strict(left) {
        require_plain(left)?;
        if left.get_type().kind() == right.get_type().kind() && !is_strict(right) {
            require_plain(right)?;
        }
        return Ok(Some(left.equals(right)));
    }
    if right.get_type().kind() == Kind::NullType {
        return Ok(Some(false));
    }
    // Kubernetes does not take the result of `add` or `sub` for a quantity when it is on the right.
    let is_sum = right.downcast_ref::<Quantity>().is_some_and(Quantity::is_sum);
    if left.get_type() != right.get_type() || is_sum {
        return Ok(None);
    }
    Ok(Some(left.equals(right)))
}

/// Gives up unless the interpreter compares `value`, and all that is in it, as Kubernetes does.
pub fn require_plain(value: &dyn Val) -> Result<(), ExecutionError> {
    let mut is_plain = true;
    meter::visit(value, 0, &mut |part| {
        is_plain &= !is_strict(part) && !is_map_of_domains(part);
    })?;
    if is_plain { Ok(()) } else { Err(unsupported(value)) }
}

/// Whether it is `device.attributes` or `device.capacity`, the only maps that are not the interpreter's own.
pub fn is_map_of_domains(value: &dyn Val) -> bool {
    value.get_type().kind() == Kind::Map && value.downcast_ref::<CelMap>().is_none()
}

fn is_strict(value: &dyn Val) -> bool {
    value.get_type().kind() == Kind::Opaque && value.downcast_ref::<CelOptional>().is_none()
}

fn unsupported(value: &dyn Val) -> ExecutionError {
    give_up(format_args!("this comparison of a {} is not supported", value.get_type().name()))
}

fn wrong_types(operator: &str, left: &dyn Val, right: &dyn Val) -> ExecutionError {
    ExecutionError::no_such_overload(operator, vec![left.get_type().name().into(), right.get_type().name().into()])
}
