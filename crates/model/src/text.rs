//! Text for people: escaping, name patterns, counts and durations.

use std::borrow::Cow;

/// A name may have one typing error for every three characters, up to this many. Generated names differ only in a
/// short suffix, so a larger distance would suggest unrelated objects.
const MAX_TYPING_ERRORS: usize = 6;

/// Escapes control characters, and those that reorder text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// FNV-1a over a value's JSON, since a stored digest must come out the same in every release.
pub fn digest(value: &impl serde::Serialize) -> String {
    const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const FNV_PRIME: u64 = 0x100_0000_01b3;
    let mut hash = FNV_OFFSET_BASIS;
    for byte in serde_json::to_vec(value).unwrap_or_default() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    }
    format!("{hash:016x}")
}

/// A time as Go prints it.
pub fn go_time(time: crate::Timestamp) -> String {
    time.strftime("%F %T%.9f +0000 UTC").to_string()
}

/// A boolean as Go spells it.
pub fn parse_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut remaining) = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix)) else {
        return false;
    };
    for part in middle.split('*') {
        match remaining.split_once(part) {
            Some((_, after)) => remaining = after,
            None => return false,
        }
    }
    true
}

/// The edits that turn `typed` into `name`, or `None` if the two are too far apart. A missing suffix counts as one
/// edit, however long it is.
pub fn typing_errors(typed: &str, name: &str) -> Option<usize> {
    let allowed = typed.len().div_ceil(3).min(MAX_TYPING_ERRORS);
    let edits = if name.starts_with(typed) {
        usize::from(name != typed)
    } else if name.len().abs_diff(typed.len()) > allowed {
        return None;
    } else {
        strsim::osa_distance(typed, name)
    };
    (edits <= allowed).then_some(edits)
}

/// "1 pod" or "2 pods".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b, c and 4 more".
pub fn some_of<T: std::fmt::Display>(names: &[T], most: usize) -> String {
    let shown: Vec<String> = names.iter().take(most).map(ToString::to_string).collect();
    let rest = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    shown.join(", ") + &rest
}

/// An hourly price, in whatever currency the provider uses: `0.38/h`, `0.0104/h`.
pub fn hourly(price: f64) -> String {
    format!("{}/h", money(price))
}

/// An amount in that currency: `0.38`, `0.0104`.
pub fn money(amount: f64) -> String {
    if amount.abs() >= 1.0 {
        return format!("{amount:.2}");
    }
    // Small amounts get up to two more decimals, unless those are zeros.
    let text = format!("{amount:.4}");
    text.strip_suffix("00").or(text.strip_suffix('0')).unwrap_or(&text).into()
}

/// A duration as flags spell it, in whole seconds: `1h30m`, `45s`.
pub fn duration(span: std::time::Duration) -> String {
    let seconds = span.as_secs();
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let text: String =
        parts.iter().filter(|(amount, _)| *amount > 0).map(|(amount, unit)| format!("{amount}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// Reads a duration in Go's syntax, such as `90s`, `1h30m` or `1.5h`. Negative ones are refused.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    let invalid = || format!("{text:?} is not a duration such as 30s, 10m or 1h30m");
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest.is_empty() {
        return Err(invalid());
    }
    // Zero is the only number that needs no unit.
    if text == "0" {
        return Ok(std::time::Duration::ZERO);
    }
    let mut nanos = 0.0;
    while !rest.is_empty() {
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            "d" | "w" => return Err(format!("{}; the largest unit is h, and 30 days are 720h", invalid())),
            _ => return Err(invalid()),
        };
        nanos += number.parse::<f64>().map_err(|_| invalid())? * scale;
        rest = tail;
    }
    // Go's own limit, some 292 years, also keeps sums of durations from overflowing.
    if nanos < i64::MAX as f64 { Ok(std::time::Duration::from_nanos(nanos.round() as u64)) } else { Err(invalid()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(
            matches_pattern("db-*", "db-a")
                && matches_pattern("*", "")
                && matches_pattern("*-db-*-a", "eks-db-large-a")
        );
        assert!(!matches_pattern("db", "db-a") && !matches_pattern("ab*ba", "aba") && !matches_pattern("*x*y*", "yx"));
    }

    #[test]
    fn reads_go_durations() {
        for (text, millis) in [("0", 0), ("90s", 90_000), ("1h30m", 5_400_000), ("1.5h", 5_400_000), ("15m0s", 900_000)]
        {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in ["", "5", "-5s", "1d", "s", "1.2.3s", "9999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_duration("30d").unwrap_err().contains("720h"));
    }

    #[test]
    fn escapes_terminal_controls_and_keeps_letters() {
        assert_eq!(printable("a\u{1b}[2Jé\n\u{202e}"), "a\\u{1b}[2Jé\\n\\u{202e}");
    }
}
