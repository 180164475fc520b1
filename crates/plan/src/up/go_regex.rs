//! Compiles a regular expression that was written for Go, whose syntax the `regex` crate shares but for a few forms.

use regex::{Captures, Regex};
use std::sync::LazyLock;

/// The parts of a pattern that may need rewriting, and those inside which nothing must be rewritten.
const TOKENS: &str = r"(?sx)
      \\Q (?<quoted> .*? ) (?: \\E | \z )
    | \\ (?<angle> [<>] )
    | \\ [pPx] \{ [^}]* \}
    | \\ .
    | \[ (?<class> \^? \]? (?: \[: \^? [a-z]+ :\] | \\ . | [^\]\\] )* ) \]
    | \{ [0-9]+ (?: , [0-9]* )? \}
    | (?<brace> \{ )";

/// Within a character class: the characters that only the `regex` crate gives a meaning there.
const CLASS_TOKENS: &str = r"(?sx) \[: \^? [a-z]+ :\] | \\ . | (?<literal> [\[&~] )";

type Compiled = LazyLock<Result<Regex, regex::Error>>;
static TOKEN: Compiled = LazyLock::new(|| Regex::new(TOKENS));
static CLASS_TOKEN: Compiled = LazyLock::new(|| Regex::new(CLASS_TOKENS));

pub(super) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let (token, class_token) = (TOKEN.as_ref().map_err(Clone::clone)?, CLASS_TOKEN.as_ref().map_err(Clone::clone)?);
    let rewrite_class = |found: &Captures| match found.name("literal") {
        Some(literal) => regex::escape(literal.as_str()),
        None => found[0].to_owned(),
    };
    let rewrite = |found: &Captures| {
        if let Some(literal) = found.name("quoted").or(found.name("angle")).or(found.name("brace")) {
            regex::escape(literal.as_str())
        } else if let Some(class) = found.name("class") {
            format!("[{}]", class_token.replace_all(class.as_str(), rewrite_class))
        } else {
            found[0].to_owned()
        }
    };
    Regex::new(&token.replace_all(pattern, rewrite))
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn patterns_match_what_they_match_in_go() {
        for (pattern, matching, other) in [
            (r"^\Qm5.large\E$", "m5.large", "m5xlarge"),
            (r"web-\Q[a]", "web-[a]", "web-a"),
            (r"a{b}", "a{b}", "ab"),
            (r"^a{,2}$", "a{,2}", "aa"),
            (r"^a{2,3}$", "aaa", "a{2,3}"),
            (r"^\\Q$", r"\Q", "Q"),
            (r"^\<a\>$", "<a>", "a"),
            (r"^[[a&&b]+$", "[&ab", "c"),
            (r"^[[:digit:]{]\p{Lu}\x{41}$", "{BA", "1bA"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
        assert!(compile("*spot*").is_err());
    }
}
