//! The functions on lists that Kubernetes has and the `cel` crate lacks.

use std::cmp::Ordering;

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelInt, CelList, CelOptional, DYN_TYPE, Kind, LIST_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::{Arguments, Outcome, equality, exactly, integer, wrong_type};
use crate::meter::{self, give_up};

pub const RANGE: &str = "lists.range";

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let without_arguments: [(&str, Function); 6] = [
        ("isSorted", is_sorted),
        ("sum", sum),
        ("min", |arguments| extreme(arguments, "min", Ordering::Less)),
        ("max", |arguments| extreme(arguments, "max", Ordering::Greater)),
        ("first", |arguments| end(arguments, false)),
        ("last", |arguments| end(arguments, true)),
    ];
    for (name, function) in without_arguments {
        env.add_member_overload(name, &format!("list.{name}"), LIST_TYPE, vec![], function)?;
    }
    let searches: [(&str, Function); 2] =
        [("indexOf", |arguments| position(arguments, false)), ("lastIndexOf", |arguments| position(arguments, true))];
    for (name, function) in searches {
        env.add_member_overload(name, &format!("list.{name}"), LIST_TYPE, vec![DYN_TYPE], function)?;
    }
    Ok(())
}

pub fn items<'b, 'v>(list: &'b (dyn Val + 'v)) -> Vec<&'b (dyn Val + 'v)> {
    let Some(list) = list.as_iterable() else { return Vec::new() };
    let mut iterator = list.iter();
    std::iter::from_fn(|| iterator.next()).collect()
}

/// Stands in for the interpreter's own, which allocates before it can be charged and fails on a negative count.
pub fn range<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [count] = exactly(arguments)?;
    let count = integer(count.as_ref())?;
    meter::charge(u64::try_from(count).unwrap_or(0))?;
    let numbers: Vec<_> = (0..count).map(|number| Box::new(CelInt::from(number)) as Box<dyn Val>).collect();
    Ok(CowVal::owned(CelList::from(numbers)))
}

/// Kubernetes passes over some pairs of different types and fails on others.
fn items_of_one_type<'b, 'v>(list: &'b (dyn Val + 'v)) -> Result<Vec<&'b (dyn Val + 'v)>, ExecutionError> {
    let items = items(list);
    if items.windows(2).any(|pair| pair[0].get_type() != pair[1].get_type()) {
        return Err(give_up("ordering or adding values of different types is not supported"));
    }
    match items.first() {
        Some(&first) if first.as_comparer().is_none() => Err(wrong_type(first, "a type with an order")),
        _ => Ok(items),
    }
}

fn order(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    let order = left.as_comparer().and_then(|left| left.compare(right).ok());
    order.ok_or_else(|| give_up("ordering NaN is not supported"))
}

fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [list] = exactly(arguments)?;
    let mut sorted = true;
    for pair in items_of_one_type(list.as_ref())?.windows(2) {
        sorted &= order(pair[0], pair[1])?.is_le();
    }
    Ok(CowVal::owned(CelBool::from(sorted)))
}

fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [list] = exactly(arguments)?;
    let items = items_of_one_type(list.as_ref())?;
    let Some((&first, others)) = items.split_first() else { return Ok(CowVal::owned(CelInt::from(0))) };
    if !matches!(first.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double) {
        return Err(wrong_type(first, "a number"));
    }
    let mut total = first.clone_as_boxed();
    for &item in others {
        let adder = total.as_adder().ok_or_else(|| wrong_type(item, "a number"))?;
        total = adder.add(item)?.into_owned();
    }
    Ok(CowVal::Owned(total))
}

fn extreme<'b, 'v>(arguments: Arguments<'b, 'v>, name: &str, wanted: Ordering) -> Outcome<'b, 'v> {
    let [list] = exactly(arguments)?;
    let items = items_of_one_type(list.as_ref())?;
    let mut best = *items.first().ok_or_else(|| ExecutionError::function_error(name, "the list is empty"))?;
    for item in items {
        if order(item, best)? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

fn end<'b, 'v>(arguments: Arguments<'b, 'v>, last: bool) -> Outcome<'b, 'v> {
    let [list] = exactly(arguments)?;
    let items = items(list.as_ref());
    let item = if last { items.last() } else { items.first() };
    Ok(CowVal::owned(item.map_or_else(CelOptional::none, |item| CelOptional::of(item.clone_as_boxed()))))
}

fn position<'b, 'v>(arguments: Arguments<'b, 'v>, last: bool) -> Outcome<'b, 'v> {
    let [list, wanted] = exactly(arguments)?;
    equality::require_plain(list.as_ref())?;
    equality::require_plain(wanted.as_ref())?;
    let mut items = items(list.as_ref()).into_iter();
    let is_wanted = |item: &dyn Val| item.equals(wanted.as_ref());
    let index = if last { items.rposition(is_wanted) } else { items.position(is_wanted) };
    Ok(CowVal::owned(CelInt::from(index.map_or(-1, |index| index as i64))))
}
