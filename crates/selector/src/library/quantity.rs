//! Kubernetes' functions on quantities.

use bellows_model::quantity::parse_units;
use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};

use crate::meter::give_up;

const NANOS_PER_UNIT: i128 = 1_000_000_000;

/// Kubernetes holds a whole number below this in an `int64`, unless it was written with a fraction.
const SMALL_UNITS: i128 = 100_000_000_000_000;

/// Unlike the model's amounts, it has a sign and is exact to the billionth.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    nanos: i128,
    /// Kubernetes' `isInteger` asks how a quantity is held: it is false for `1000m` and `1.5Gi`. This is set where it
    /// is known to be true.
    held_as_integer: bool,
    is_sum: bool,
}

super::opaque_value!(Quantity, "quantity");

impl Quantity {
    /// The API server gives a capacity in its shortest form, which has no fraction if it needs none.
    pub fn from_milli(milli: i64) -> Quantity {
        Quantity::new(i128::from(milli) * (NANOS_PER_UNIT / 1000), true)
    }

    fn new(nanos: i128, written_whole: bool) -> Quantity {
        let units = nanos / NANOS_PER_UNIT;
        let held_as_integer = written_whole && nanos % NANOS_PER_UNIT == 0 && units.abs() < SMALL_UNITS;
        Quantity { nanos, held_as_integer, is_sum: false }
    }

    pub fn is_sum(&self) -> bool {
        self.is_sum
    }

    fn is_equal(&self, other: &Quantity) -> bool {
        self.nanos == other.nanos
    }

    fn plus(&self, nanos: i128, is_integer: bool) -> Result<Quantity, ExecutionError> {
        // Without `i128::MIN`, every quantity can be negated.
        let nanos = self.nanos.checked_add(nanos).filter(|&sum| sum != i128::MIN);
        let nanos = nanos.ok_or_else(|| give_up("a quantity is too large"))?;
        Ok(Quantity { is_sum: true, ..Quantity::new(nanos, self.held_as_integer && is_integer) })
    }

    /// `None` if it has a fraction.
    fn integer(&self) -> Result<Option<i64>, ExecutionError> {
        if self.nanos % NANOS_PER_UNIT != 0 {
            return Ok(None);
        }
        if !self.held_as_integer {
            return Err(give_up(
                "converting a quantity that is very large or written with a fraction is not supported",
            ));
        }
        Ok(i64::try_from(self.nanos / NANOS_PER_UNIT).ok())
    }
}

/// `None` if Kubernetes refuses the text.
fn parse(text: &str) -> Result<Option<Quantity>, ExecutionError> {
    let unsupported = || give_up(format_args!("the quantity {text:?} is not supported"));
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_length = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_length);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if text.is_empty() || text.contains(char::is_whitespace) || fraction.contains('.') {
        return Ok(None);
    }
    // The model knows the suffixes, and with these two it gives any from 10^-9 to 10^18 exactly.
    let (Ok(units), Ok(nanos)) = (parse_units(&format!("1{suffix}")), parse_units(&format!("1000000000{suffix}")))
    else {
        let is_long_exponent = suffix.starts_with(['e', 'E']) && suffix.len() > 10;
        return if is_long_exponent { Err(unsupported()) } else { Ok(None) };
    };
    let is_below_nano = nanos == 1 && suffix != "n";
    if units == i64::MAX || is_below_nano {
        return Err(unsupported());
    }
    let multiplier = if units > 1 { units as u128 * NANOS_PER_UNIT as u128 } else { nanos as u128 };
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| unsupported())?;
    let divisor = u32::try_from(fraction.len()).ok().and_then(|places| 10u128.checked_pow(places));
    let (Some(product), Some(divisor)) = (digits.checked_mul(multiplier), divisor) else { return Err(unsupported()) };
    let magnitude = i128::try_from(product.div_ceil(divisor)).map_err(|_| unsupported())?;
    // Kubernetes caps some forms here, and not others.
    if magnitude / NANOS_PER_UNIT >= i64::MAX.into() {
        return Err(unsupported());
    }
    let written_whole = !number.contains('.') && multiplier >= NANOS_PER_UNIT as u128 && magnitude != 0 || text == "0";
    Ok(Some(Quantity::new(if text.starts_with('-') { -magnitude } else { magnitude }, written_whole)))
}

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> Result<CelBool>)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Quantity, Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> Result<CelBool>)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(env, fn add_integer: (Quantity, CelInt) -> Result<Quantity>, name = "add")?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(env, fn sub_integer: (Quantity, CelInt) -> Result<Quantity>, name = "sub")
}

fn quantity(text: &CelString<'_>) -> Result<Quantity, ExecutionError> {
    parse(text)?
        .ok_or_else(|| ExecutionError::function_error("quantity", format!("{:?} is not a quantity", text.inner())))
}

fn is_quantity(text: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    Ok(parse(text)?.is_some().into())
}

fn sign(quantity: &Quantity) -> CelInt {
    (quantity.nanos.signum() as i64).into()
}

fn is_greater_than(left: &Quantity, right: &Quantity) -> CelBool {
    (left.nanos > right.nanos).into()
}

fn is_less_than(left: &Quantity, right: &Quantity) -> CelBool {
    (left.nanos < right.nanos).into()
}

fn compare_to(left: &Quantity, right: &Quantity) -> CelInt {
    (left.nanos.cmp(&right.nanos) as i64).into()
}

fn is_integer(quantity: &Quantity) -> Result<CelBool, ExecutionError> {
    Ok(quantity.integer()?.is_some().into())
}

fn as_integer(quantity: &Quantity) -> Result<CelInt, ExecutionError> {
    let integer = quantity.integer()?;
    integer.map(CelInt::from).ok_or_else(|| ExecutionError::function_error("asInteger", "the quantity has a fraction"))
}

/// Approximate in Kubernetes too, so the last digit of a fraction may differ.
fn as_approximate_float(quantity: &Quantity) -> CelDouble {
    if quantity.nanos % NANOS_PER_UNIT == 0 {
        return ((quantity.nanos / NANOS_PER_UNIT) as f64).into();
    }
    (quantity.nanos as f64 / NANOS_PER_UNIT as f64).into()
}

fn add(left: &Quantity, right: &Quantity) -> Result<Quantity, ExecutionError> {
    left.plus(right.nanos, right.held_as_integer)
}

fn sub(left: &Quantity, right: &Quantity) -> Result<Quantity, ExecutionError> {
    left.plus(-right.nanos, right.held_as_integer)
}

fn add_integer(left: &Quantity, right: &CelInt) -> Result<Quantity, ExecutionError> {
    left.plus(i128::from(*right.inner()) * NANOS_PER_UNIT, true)
}

fn sub_integer(left: &Quantity, right: &CelInt) -> Result<Quantity, ExecutionError> {
    let negated = right.inner().checked_neg().ok_or_else(|| give_up("a quantity is too large"))?;
    add_integer(left, &negated.into())
}
