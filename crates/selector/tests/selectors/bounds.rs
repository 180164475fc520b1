//! No text takes unbounded time, memory or stack.

use crate::{answers, evaluate};

/// `x` after `step` has been applied to it `times` times.
fn grown(start: &str, step: &str, times: usize) -> String {
    format!("cel.bind(x, {start}, {}x == x{})", format!("cel.bind(x, {step}, ").repeat(times), ")".repeat(times))
}

#[test]
fn work_and_growth_are_bounded() {
    let long = format!("'{}'", "a".repeat(3000));
    for text in [
        "lists.range(9000000000000000000).size() > 0".to_owned(),
        "lists.range(2000).all(a, lists.range(2000).all(b, true))".to_owned(),
        "lists.range(2000).all(a, lists.range(2000).all(b, true)) || true".to_owned(),
        "lists.range(50000).distinct().size() > 0".to_owned(),
        "sets.contains(lists.range(50000), lists.range(50000))".to_owned(),
        format!("lists.range(50000).map(n, {long}).size() > 0"),
        format!("lists.range(9000).map(n, '').join({long}).size() > 0"),
        format!("{long}.replace('', {long}).size() > 0"),
        format!("{long}.findAll('(a*)*b|a').size() > 0"),
        format!("{long}.matches('{}')", "(a?){1000}".repeat(100)),
        format!("{long}.matches('{}')", "(a?)".repeat(1500)),
        grown(&long, "x + x + x + x", 20),
        grown("[1]", "[x, x, x, x, x, x]", 20),
        grown("[1]", "{1: x, 2: x, 3: x, 4: x}", 20),
    ] {
        let error = evaluate(&text).unwrap_err();
        assert!(error.is_unsupported(), "{text:.80}: {error}");
        assert_eq!(error.to_string(), "it takes more than 1000000 steps", "{text:.80}");
    }
    assert_eq!(evaluate("lists.range(5000).map(n, n * 2).exists(n, n == 9998)"), Ok(true));
    assert!(evaluate("'a'.matches('((a{1000}){1000}){1000}')").unwrap_err().is_unsupported());
    assert_eq!(evaluate(&grown("1", "[[[[[x]]]]]", 20)).unwrap_err().to_string(), "a value is nested too deeply");
}

#[test]
fn a_text_may_be_as_long_as_the_api_server_allows() {
    let choices: Vec<_> = (0..300).map(|number| format!("g.model == 'A{number}'")).collect();
    assert_eq!(evaluate(&format!("cel.bind(g, $A, {})", choices.join(" || "))), Ok(true));
    let error = evaluate(&format!("true{}", " ".repeat(10 * 1024))).unwrap_err();
    assert_eq!(error.to_string(), "it is longer than 10240 bytes");
}

#[test]
fn no_nesting_overflows_a_small_stack() {
    let nestings = [
        ("(", "true", ")"),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("dyn(", "true", ")"),
        ("!(", "true", ")"),
        ("-", "1", ""),
        ("false?1:", "1", ""),
        ("[1].all(x,", "true", ")"),
        ("cel.bind(x,1,", "true", ")"),
        ("optional.none().orValue(", "true", ")"),
        ("", "1", "+1"),
        ("", "true", "==true"),
        ("", "device", ".a"),
        ("", "device", ".?a"),
        ("", "device", "[0]"),
        ("", "''", ".trim()"),
        ("", "[1]", ".map(x,x)"),
        ("(", "", ""),
        ("[{", "", ""),
    ];
    let run = move || {
        for (open, middle, close) in nestings {
            for depth in [30, 48, 94, 10_000 / (open.len() + close.len())] {
                let result = evaluate(&format!("{}{middle}{}", open.repeat(depth), close.repeat(depth)));
                assert!(depth < 100 || result.is_err(), "{open}{middle}{close}");
            }
        }
        assert_eq!(evaluate(&format!("{}true{}", "dyn(".repeat(90), ")".repeat(90))), Ok(true));
        assert!(evaluate(&format!("{}true{}", "dyn(".repeat(200), ")".repeat(200))).unwrap_err().is_unsupported());
        assert!(evaluate(&format!("'a'.matches('{}a{}')", "(?:".repeat(2000), ")".repeat(2000))).is_err());
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn mutated_selectors_never_panic() {
    let originals: Vec<Vec<char>> = answers::table().map(|(_, text)| text.chars().collect()).collect();
    let fragments = [
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        "'",
        "\"",
        "'''",
        "\\",
        "\\u",
        "\\x",
        "\\777",
        "?",
        ":",
        ".",
        ",",
        "-",
        "!",
        "`",
        "é",
        "😀",
        "\0",
        "\n",
        "//",
        "b",
        "r",
        "0x",
        "u",
        "e999",
        "9223372036854775808",
        "null",
        "a{b: 1}",
        "has(",
        "in",
    ];
    let (mut answered, mut refused) = (0, 0);
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut text = originals[rng.usize(..originals.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..=text.len());
            let end = text.len().min(start + rng.usize(..4));
            let other = &originals[rng.usize(..originals.len())];
            let inserted = match rng.u8(..3) {
                0 => Vec::new(),
                1 => fragments[rng.usize(..fragments.len())].chars().collect(),
                _ => other.iter().copied().skip(rng.usize(..other.len())).take(rng.usize(..20)).collect(),
            };
            text.splice(start..end, inserted);
        }
        match evaluate(&text.into_iter().collect::<String>()) {
            Ok(_) => answered += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(answered > 50 && refused > 50, "{answered} answered, {refused} refused");
}
