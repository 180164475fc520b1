//! `matches`, `find` and `findAll`.
//!
//! Kubernetes uses Go's regular expressions. `regex-lite` is nearest to them, since its `\d`, `\w` and `\b` are ASCII
//! too, and it takes time in proportion to the text times the pattern.

use cel::common::types::{CelBool, CelInt, CelList, CelString};
use cel::common::value::Val;
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use regex_lite::{Regex, RegexBuilder};

use crate::meter::{self, give_up};

/// Go's limit on `{n}`, and on the product of nested ones.
const MAX_REPEAT: u64 = 1000;

/// Following one state for one byte takes far less time than a step of the interpreter.
const STATE_VISITS_PER_STEP: u64 = 8;

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>, id = "matches")?;
    add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)?;
    add_member_overload!(env, fn find_some: (CelString, CelString, CelInt) -> Result<CelList>, name = "findAll")
}

fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    Ok(compile(pattern, text, 1)?.is_match(text).into())
}

fn find(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelString<'static>, ExecutionError> {
    Ok(compile(pattern, text, 1)?.find(text).map_or("", |found| found.as_str()).to_owned().into())
}

fn find_all(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelList<'static>, ExecutionError> {
    find_some(text, pattern, &CelInt::from(-1))
}

/// A negative limit is none.
fn find_some(
    text: &CelString<'_>,
    pattern: &CelString<'_>,
    limit: &CelInt,
) -> Result<CelList<'static>, ExecutionError> {
    let limit = usize::try_from(*limit.inner()).unwrap_or(usize::MAX);
    let regex = compile(pattern, text, limit.min(text.len() + 1) as u64)?;
    let found = regex.find_iter(text).take(limit);
    let found: Vec<_> =
        found.map(|found| Box::new(CelString::from(found.as_str().to_owned())) as Box<dyn Val>).collect();
    Ok(found.into())
}

/// Pays for compiling `pattern`, and for `searches` passes over `text`.
fn compile(pattern: &str, text: &str, searches: u64) -> Result<Regex, ExecutionError> {
    let unsupported = || give_up(format_args!("the pattern {pattern:?} is not valid, or not supported"));
    let shape = Shape::of(pattern).ok_or_else(unsupported)?;
    // Go folds the case of every alphabet, and its `\s` lacks the vertical tab.
    let folds_beyond_ascii = shape.ignores_case && !(pattern.is_ascii() && text.is_ascii());
    if folds_beyond_ascii || (shape.has_space_class && text.contains('\x0b')) {
        return Err(unsupported());
    }
    let visits = shape.states.saturating_mul(text.len() as u64 + 1).saturating_mul(searches);
    // The matcher keeps every group's position for each state.
    meter::charge(shape.states.saturating_mul(1 + shape.groups))?;
    meter::charge(visits.saturating_mul(1 + shape.groups / STATE_VISITS_PER_STEP) / STATE_VISITS_PER_STEP)?;
    RegexBuilder::new(pattern).build().map_err(|_| unsupported())
}

/// What must be known of a pattern before it is compiled.
#[derive(Default)]
struct Shape {
    /// About how many states it compiles to.
    states: u64,
    groups: u64,
    ignores_case: bool,
    has_space_class: bool,
}

/// A character, class or group, or a sequence of them.
#[derive(Clone, Copy)]
struct Piece {
    states: u64,
    /// The largest product of nested counts in it.
    repeats: u64,
}

impl Piece {
    const ONE: Piece = Piece { states: 1, repeats: 1 };

    fn followed_by(self, next: Piece) -> Piece {
        Piece { states: self.states + next.states, repeats: self.repeats.max(next.repeats) }
    }
}

impl Shape {
    /// `None` for syntax that the two libraries read differently, or that only `regex-lite` accepts.
    fn of(pattern: &str) -> Option<Shape> {
        let mut shape = Shape::default();
        let mut enclosing = Vec::new();
        let (mut earlier, mut last) = (Piece::ONE, Piece::ONE);
        let mut rest = pattern;
        while let Some(character) = take_char(&mut rest) {
            if matches!(character, '*' | '+' | '?' | '{') {
                let count = if character == '{' { take_count(&mut rest)? } else { 1 };
                last = Piece { states: (last.states + 1) * count, repeats: last.repeats * count };
                rest = rest.strip_prefix('?').unwrap_or(rest);
                if last.repeats > MAX_REPEAT || rest.starts_with(['*', '+', '?', '{']) {
                    return None;
                }
                continue;
            }
            earlier = earlier.followed_by(last);
            last = Piece::ONE;
            match character {
                '\\' => shape.take_escape(&mut rest)?,
                '[' => last.states = shape.take_class(&mut rest)?,
                '(' => {
                    shape.take_group_start(&mut rest)?;
                    enclosing.push(std::mem::replace(&mut earlier, Piece::ONE));
                }
                ')' => last = std::mem::replace(&mut earlier, enclosing.pop()?),
                _ => {}
            }
        }
        if !enclosing.is_empty() {
            return None;
        }
        shape.states = earlier.followed_by(last).states;
        Some(shape)
    }

    fn take_escape(&mut self, rest: &mut &str) -> Option<()> {
        match take_char(rest)? {
            // These are word boundaries or code points only in `regex-lite`.
            '<' | '>' | 'u' | 'U' => return None,
            'b' | 'x' if rest.starts_with('{') => return None,
            's' | 'S' => self.has_space_class = true,
            _ => {}
        }
        Some(())
    }

    /// Returns the length of the class, as a bound on its ranges.
    fn take_class(&mut self, rest: &mut &str) -> Option<u64> {
        let before = rest.len();
        *rest = rest.strip_prefix('^').unwrap_or(rest);
        // A leading `]` or `-` stands for itself, but only Go lets it start a range.
        if rest.starts_with("]-") || rest.starts_with("--") {
            return None;
        }
        *rest = rest.strip_prefix(']').unwrap_or(rest);
        loop {
            match take_char(rest)? {
                ']' => return Some(1 + (before - rest.len()) as u64 / STATE_VISITS_PER_STEP),
                '\\' => self.take_escape(rest)?,
                '[' => *rest = rest.strip_prefix(':')?.split_once(":]")?.1,
                _ => {}
            }
        }
    }

    fn take_group_start(&mut self, rest: &mut &str) -> Option<()> {
        let Some(options) = rest.strip_prefix('?') else {
            self.groups += 1;
            return Some(());
        };
        *rest = options;
        if options.starts_with("P<") || options.starts_with('<') {
            self.groups += 1;
            return Some(());
        }
        let flags = &options[..options.find([':', ')'])?];
        self.ignores_case |= flags.contains('i');
        if flags.chars().all(|flag| "imsU-".contains(flag)) { Some(()) } else { None }
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next()?;
    *rest = characters.as_str();
    Some(first)
}

/// Reads `n}`, `n,}` or `n,m}`, and returns the largest number, or 1 for 0. Go takes anything else for plain text.
fn take_count(rest: &mut &str) -> Option<u64> {
    let (counts, after) = rest.split_once('}')?;
    *rest = after;
    let mut largest = 1;
    for text in counts.strip_suffix(',').unwrap_or(counts).split(',') {
        let count: u16 = text.parse().ok()?;
        if count.to_string() != text {
            return None;
        }
        largest = largest.max(count.into());
    }
    Some(largest)
}
