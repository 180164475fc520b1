//! Values that are computed from a manifest: YAML in which `${spec.replicas}` stands for that field.

use serde::Deserialize;
use serde_json::{Map, Value};

/// What a path may start with. The list is closed so that a mistyped path is refused when it is read.
const ROOTS: [&str; 7] = ["metadata", "spec", "related", "item", "key", "pod", "running"];

/// What the first part of a path stands for. Of two entries with one name, the later holds.
pub type ExpressionScope<'a> = [(&'a str, &'a Value)];

/// A field that is absent evaluates to null, and a list or a map leaves its nulls out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Expression(Term);

#[derive(Clone, Debug, Default)]
enum Term {
    #[default]
    Null,
    Literal(Value),
    Path(Vec<String>),
    /// `${a | b}` or `$first`.
    First(Vec<Term>),
    /// Text with `${…}` in it.
    Join(Vec<Term>),
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    /// `$sum`, `$product`, `$min` or `$max`.
    Arithmetic(fn(f64, f64) -> f64, Box<Term>),
    Lowercase(Box<Term>),
    JvmBytes(Box<Term>),
    If(Box<Choice>),
}

#[derive(Clone, Debug)]
struct Choice {
    value: Term,
    among: Option<Term>,
    then: Term,
    otherwise: Term,
}

impl TryFrom<Value> for Expression {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        parse(&value).map(Self)
    }
}

impl Expression {
    pub fn evaluate(&self, scope: &ExpressionScope) -> Result<Value, String> {
        self.0.evaluate(scope)
    }

    /// `None` if the value is absent.
    pub fn text(&self, scope: &ExpressionScope) -> Result<Option<String>, String> {
        Ok(scalar_text(&self.evaluate(scope)?))
    }

    /// Whether the value is present and is not false.
    pub fn holds(&self, scope: &ExpressionScope) -> Result<bool, String> {
        Ok(is_set(&self.evaluate(scope)?))
    }
}

fn parse(value: &Value) -> Result<Term, String> {
    match value {
        Value::Null => Ok(Term::Null),
        Value::String(text) => parse_text(text),
        Value::Array(items) => items.iter().map(parse).collect::<Result<_, _>>().map(Term::List),
        Value::Object(fields) => parse_map(fields),
        other => Ok(Term::Literal(other.clone())),
    }
}

fn parse_map(fields: &Map<String, Value>) -> Result<Term, String> {
    let function = fields.iter().find(|(key, _)| key.starts_with('$') && !key.starts_with("${"));
    let Some((name, argument)) = function else {
        let entries = fields.iter().map(|(key, value)| Ok((parse_text(key)?, parse(value)?)));
        return entries.collect::<Result<_, String>>().map(Term::Map);
    };
    let companions: &[&str] = if name == "$if" { &["in", "then", "else"] } else { &[] };
    if let Some(stray) = fields.keys().find(|key| *key != name && !companions.contains(&key.as_str())) {
        return Err(format!("{name} takes no `{stray}`"));
    }
    let companion = |key: &str| fields.get(key).map(parse).transpose();
    match (name.as_str(), parse(argument)?) {
        ("$if", value) => Ok(Term::If(Box::new(Choice {
            value,
            among: companion("in")?,
            then: companion("then")?.unwrap_or(Term::Literal(true.into())),
            otherwise: companion("else")?.unwrap_or_default(),
        }))),
        ("$first", Term::List(alternatives)) => Ok(Term::First(alternatives)),
        ("$first", _) => Err("$first takes a list".into()),
        ("$sum", terms) => Ok(Term::Arithmetic(|a, b| a + b, terms.into())),
        ("$product", terms) => Ok(Term::Arithmetic(|a, b| a * b, terms.into())),
        ("$min", terms) => Ok(Term::Arithmetic(f64::min, terms.into())),
        ("$max", terms) => Ok(Term::Arithmetic(f64::max, terms.into())),
        ("$lowercase", text) => Ok(Term::Lowercase(text.into())),
        ("$jvmBytes", size) => Ok(Term::JvmBytes(size.into())),
        _ => Err(format!("there is no function {name}")),
    }
}

fn parse_text(text: &str) -> Result<Term, String> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after.split_once('}').ok_or_else(|| format!("{text:?} lacks a closing brace"))?;
        let alternatives = inside.split('|').map(|alternative| parse_alternative(alternative.trim()));
        let lookup = Term::First(alternatives.collect::<Result<_, _>>()?);
        // On its own, a lookup keeps its type, so that it can stand for a list or a map.
        if pieces.is_empty() && before.is_empty() && after.is_empty() {
            return Ok(lookup);
        }
        pieces.extend([Term::Literal(before.into()), lookup]);
        rest = after;
    }
    pieces.push(Term::Literal(rest.into()));
    Ok(Term::Join(pieces))
}

/// A number, `'text'`, or a path such as `metadata.labels[example.com/team]`.
fn parse_alternative(text: &str) -> Result<Term, String> {
    if let Some(quoted) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return Ok(Term::Literal(quoted.into()));
    }
    if let Ok(number) = text.parse::<serde_json::Number>() {
        return Ok(Term::Literal(number.into()));
    }
    let mut path = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (part, after) = match rest.strip_prefix('[') {
            Some(inside) => inside.split_once(']').ok_or_else(|| format!("{text:?} lacks a closing bracket"))?,
            None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
        };
        if part.is_empty() || part.contains(char::is_whitespace) {
            return Err(format!("{text:?} is not a path"));
        }
        path.push(part.to_owned());
        rest = after.strip_prefix('.').unwrap_or(after);
    }
    if !path.first().is_some_and(|root| ROOTS.contains(&root.as_str())) {
        return Err(format!("the path {text:?} starts with none of {}", ROOTS.join(", ")));
    }
    Ok(Term::Path(path))
}

impl Term {
    fn evaluate(&self, scope: &ExpressionScope) -> Result<Value, String> {
        match self {
            Self::Null => Ok(Value::Null),
            Self::Literal(value) => Ok(value.clone()),
            Self::Path(path) => Ok(look_up(path, scope).cloned().unwrap_or_default()),
            Self::First(alternatives) => {
                for alternative in alternatives {
                    let value = alternative.evaluate(scope)?;
                    if !value.is_null() {
                        return Ok(value);
                    }
                }
                Ok(Value::Null)
            }
            Self::Join(pieces) => {
                let mut joined = String::new();
                for piece in pieces {
                    let Some(text) = scalar_text(&piece.evaluate(scope)?) else { return Ok(Value::Null) };
                    joined += &text;
                }
                Ok(joined.into())
            }
            Self::List(terms) => {
                let mut items = Vec::new();
                for term in terms {
                    items.extend(into_items(term.evaluate(scope)?));
                }
                Ok(items.into())
            }
            Self::Map(entries) => {
                let mut fields = Map::new();
                for (key, value) in entries {
                    let value = value.evaluate(scope)?;
                    if let Some(key) = scalar_text(&key.evaluate(scope)?)
                        && !value.is_null()
                    {
                        fields.insert(key, value);
                    }
                }
                Ok(fields.into())
            }
            Self::Arithmetic(combine, terms) => {
                let numbers: Result<Vec<f64>, String> = into_items(terms.evaluate(scope)?).iter().map(number).collect();
                Ok(numbers?.into_iter().reduce(combine).map(|result| result.round() as i64).into())
            }
            Self::Lowercase(text) => Ok(scalar_text(&text.evaluate(scope)?).map(|text| text.to_lowercase()).into()),
            Self::JvmBytes(size) => Ok(scalar_text(&size.evaluate(scope)?).map(jvm_bytes).transpose()?.into()),
            Self::If(choice) => choice.branch(scope)?.evaluate(scope),
        }
    }
}

impl Choice {
    fn branch(&self, scope: &ExpressionScope) -> Result<&Term, String> {
        let value = self.value.evaluate(scope)?;
        let holds = match &self.among {
            None => is_set(&value),
            Some(among) => {
                let among: Vec<String> = into_items(among.evaluate(scope)?).iter().filter_map(scalar_text).collect();
                into_items(value).iter().filter_map(scalar_text).any(|text| among.contains(&text))
            }
        };
        Ok(if holds { &self.then } else { &self.otherwise })
    }
}

fn look_up<'a>(path: &[String], scope: &ExpressionScope<'a>) -> Option<&'a Value> {
    let (root, parts) = path.split_first()?;
    let mut value = scope.iter().rev().find(|(name, _)| name == root)?.1;
    for part in parts {
        value = match value {
            Value::Array(items) => items.get(part.parse::<usize>().ok()?)?,
            other => other.get(part)?,
        };
    }
    Some(value)
}

fn into_items(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        other => vec![other],
    }
}

/// Scalars are compared as text, since those of a YAML manifest arrive as strings.
fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && !scalar_text(value).is_some_and(|text| text.eq_ignore_ascii_case("false"))
}

fn number(value: &Value) -> Result<f64, String> {
    match scalar_text(value).and_then(|text| text.trim().parse::<f64>().ok()) {
        Some(number) if number.is_finite() => Ok(number),
        _ => Err(format!("{value} is not a number")),
    }
}

/// A size as Spark writes it: `512m` and `512mb` are mebibytes, and so is a bare number.
fn jvm_bytes(size: String) -> Result<i64, String> {
    let invalid = || format!("{size:?} is not a size such as 512m or 4g");
    let lowercase = size.trim().to_lowercase();
    let (digits, unit) = lowercase.split_at(lowercase.find(|c: char| !c.is_ascii_digit()).unwrap_or(lowercase.len()));
    let shift = match unit.trim_end_matches('b') {
        "" if unit.is_empty() => 20,
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return Err(invalid()),
    };
    digits.parse::<i64>().ok().and_then(|amount| amount.checked_mul(1 << shift)).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn evaluate(expression: Value) -> Result<Value, String> {
        let spec = json!({"size": "3", "off": "false", "roles": ["a", "b"], "conf": {"x.y": "2g"}});
        Expression::try_from(expression)?.evaluate(&[("spec", &spec)])
    }

    #[test]
    fn each_form_has_its_value() {
        for (expression, expected) in [
            (json!("${spec.none | spec.roles}"), json!(["a", "b"])),
            (json!("${spec.none | 'x'}-${spec.roles.1}-${spec.conf[x.y]}"), json!("x-b-2g")),
            (json!("pod-${spec.none}"), json!(null)),
            (json!(["${spec.roles}", "${spec.none}", "c"]), json!(["a", "b", "c"])),
            (json!({"${spec.size}": 1, "${spec.none}": 2, "absent": "${spec.none}"}), json!({"3": 1})),
            (json!({"$min": [{"$sum": ["${spec.size}", -1]}, "${spec.none}", 7]}), json!(2)),
            (json!({"$max": ["${spec.none}"]}), json!(null)),
            (json!({"$product": [{"$jvmBytes": "${spec.conf[x.y]}"}, 0.5]}), json!(1 << 30)),
            (json!([{"$jvmBytes": 1}, {"$jvmBytes": "1b"}, {"$jvmBytes": "1KB"}]), json!([1 << 20, 1, 1024])),
            (json!({"$if": "${spec.off}", "then": 1, "else": 2}), json!(2)),
            (json!({"$if": "${spec.roles}", "in": ["b"]}), json!(true)),
            (json!({"$first": [null, {"$lowercase": "Worker"}]}), json!("worker")),
        ] {
            assert_eq!(evaluate(expression.clone()), Ok(expected), "{expression}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (expression, cause) in [
            (json!("${spec.size"), "closing brace"),
            (json!("${spec.conf[x}"), "closing bracket"),
            (json!("${.spec.size}"), "is not a path"),
            (json!("${sepc.size}"), "starts with none of"),
            (json!("${}"), "starts with none of"),
            (json!({"$avg": []}), "no function $avg"),
            (json!({"$if": true, "than": 1}), "takes no `than`"),
            (json!({"$sum": "${spec.roles}"}), "\"a\" is not a number"),
            (json!({"$jvmBytes": "99999999999t"}), "is not a size"),
        ] {
            let error = evaluate(expression).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
