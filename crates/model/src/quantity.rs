//! Kubernetes quantities, parsed exactly and rounded up as the scheduler rounds them.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a quantity: {cause}")]
pub struct QuantityError {
    text: String,
    cause: &'static str,
}

/// Thousandths of a unit, as CPU is counted.
pub fn parse_milli(text: &str) -> Result<i64, QuantityError> {
    parse_scaled(text, 3)
}

/// Whole units, as everything but CPU is counted.
pub fn parse_units(text: &str) -> Result<i64, QuantityError> {
    parse_scaled(text, 0)
}

/// Digits past these only decide the rounding. With a suffix up to `Ei` they still fit a `u128`.
const SIGNIFICANT_DIGITS: usize = 19;

/// The quantity times ten to the power of `scale`, rounded up. It saturates at `i64::MAX`.
fn parse_scaled(text: &str, scale: i64) -> Result<i64, QuantityError> {
    let fail = |cause| QuantityError { text: text.chars().take(40).collect(), cause };
    let trimmed = text.trim();
    let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
    let number_length = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_length);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(fail("expected a number such as 250m, 1.5 or 16Gi"));
    }
    let multiplier =
        parse_suffix(suffix).ok_or_else(|| fail("the suffix must be one of n u m k M G T P E Ki Mi Gi Ti Pi Ei"))?;

    let mut exponent = scale + multiplier.power_of_ten - fraction.len() as i64;
    let mut mantissa = 0u128;
    let mut truncated = false;
    for (index, digit) in whole.bytes().chain(fraction.bytes()).skip_while(|&digit| digit == b'0').enumerate() {
        if index < SIGNIFICANT_DIGITS {
            mantissa = mantissa * 10 + u128::from(digit - b'0');
        } else {
            exponent += 1;
            truncated |= digit != b'0';
        }
    }
    if mantissa == 0 {
        return Ok(0);
    }
    if trimmed.starts_with('-') {
        return Err(fail("it is negative"));
    }
    let mantissa = (mantissa + u128::from(truncated)) << multiplier.power_of_two;
    let power = u32::try_from(exponent.abs()).ok().and_then(|digits| 10u128.checked_pow(digits)).unwrap_or(u128::MAX);
    let value = if exponent < 0 { mantissa.div_ceil(power) } else { mantissa.saturating_mul(power) };
    Ok(i64::try_from(value).unwrap_or(i64::MAX))
}

/// What a suffix multiplies by.
struct Multiplier {
    power_of_two: u32,
    power_of_ten: i64,
}

/// From 10^-9 upward, each a thousand times the one before.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// From 2^10 upward, each 1024 times the one before.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

fn parse_suffix(suffix: &str) -> Option<Multiplier> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|&known| known == suffix) {
        return Some(Multiplier { power_of_two: 0, power_of_ten: index as i64 * 3 - 9 });
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        return Some(Multiplier { power_of_two: 10 * (index as u32 + 1), power_of_ten: 0 });
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some(Multiplier { power_of_two: 0, power_of_ten: exponent.into() })
}

pub fn format_milli(milli: i64) -> String {
    if milli % 1000 == 0 { (milli / 1000).to_string() } else { format!("{milli}m") }
}

/// Bytes in the largest binary unit that is exact.
pub fn format_bytes(bytes: i64) -> String {
    for (index, suffix) in BINARY_SUFFIXES.iter().enumerate().rev() {
        let unit = 1i64 << (10 * (index + 1));
        if bytes != 0 && bytes % unit == 0 {
            return format!("{}{suffix}", bytes / unit);
        }
    }
    bytes.to_string()
}

/// An amount of CPU that is wanted and the lesser one that there is, both in cores or both in millicores.
pub(crate) fn format_milli_shortfall(wanted: i64, available: i64) -> [String; 2] {
    if smaller_amount(wanted, available) >= 1000 {
        return [wanted, available].map(|milli| decimal(milli.into(), 3));
    }
    [wanted, available].map(|milli| if milli == 0 { "0".into() } else { format!("{milli}m") })
}

/// The same for bytes, in one binary unit. Each is rounded away from the other, so the two never look equal, and a
/// request for the second amount fits.
pub(crate) fn format_bytes_shortfall(wanted: i64, available: i64) -> [String; 2] {
    let smaller = smaller_amount(wanted, available);
    for (index, suffix) in BINARY_SUFFIXES.iter().enumerate().rev() {
        let unit = 1i128 << (10 * (index + 1));
        if i128::from(smaller) >= unit {
            let hundredths = [(i128::from(wanted) * 100 + unit - 1) / unit, i128::from(available) * 100 / unit];
            return hundredths.map(|amount| if amount == 0 { "0".into() } else { decimal(amount, 2) + suffix });
        }
    }
    [wanted, available].map(|bytes| bytes.to_string())
}

/// The amount that decides the unit. Zero is the same in every unit, so it decides nothing.
fn smaller_amount(wanted: i64, available: i64) -> i64 {
    if available == 0 { wanted } else { available }
}

/// `scaled` with its last `places` digits after the point, and no trailing zeros.
fn decimal(scaled: i128, places: usize) -> String {
    let one = 10i128.pow(places as u32);
    let text = format!("{}.{:0places$}", scaled / one, scaled % one);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_exact() {
        for (text, milli) in [("1", 1000), ("0.1", 100), (".5", 500), ("2.", 2000), ("+250m", 250), ("100u", 1)] {
            assert_eq!(parse_milli(text), Ok(milli), "{text}");
        }
        for (text, units) in [
            ("400G", 400_000_000_000),
            ("400Gi", 400 << 30),
            ("1.5Ki", 1536),
            ("129e6", 129_000_000),
            ("1E3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("12e-1", 2),
            ("1288490188800m", 1_288_490_189),
            ("1.00000000000000000000000001", 2),
            ("-0", 0),
            ("1e-999999", 1),
            ("9999Ei", i64::MAX),
            ("1e2000000000", i64::MAX),
        ] {
            assert_eq!(parse_units(text), Ok(units), "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", "Gi", "1GB", "1K", "1.2.3", "-1", "1 Gi", "1e", "1,5", "٣"] {
            assert!(parse_units(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_shortfall_is_in_one_unit_and_never_looks_like_none() {
        for (wanted, available, expected) in [
            (30 << 30, 14_625_276 << 10, ["30Gi", "13.94Gi"]),
            (3 << 29, 1 << 30, ["1.5Gi", "1Gi"]),
            (2 << 30, 500 << 20, ["2048Mi", "500Mi"]),
            ((10 << 30) + 1, 10 << 30, ["10.01Gi", "10Gi"]),
            (100 << 30, 0, ["100Gi", "0"]),
            (2000, 1000, ["2000", "1000"]),
            (i64::MAX, 1 << 60, ["8Ei", "1Ei"]),
        ] {
            assert_eq!(format_bytes_shortfall(wanted, available), expected);
        }
        for (wanted, available, expected) in
            [(20_000, 1930, ["20", "1.93"]), (2000, 930, ["2000m", "930m"]), (500, 0, ["500m", "0"])]
        {
            assert_eq!(format_milli_shortfall(wanted, available), expected);
        }
    }

    #[test]
    fn formats_without_loss() {
        assert_eq!([format_bytes(3 << 29), format_bytes(1000), format_milli(3920)], ["1536Mi", "1000", "3920m"]);
    }
}
