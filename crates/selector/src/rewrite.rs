//! Changes a parsed expression so that it pays for its work, and refuses one that names something unknown.
//!
//! The interpreter has no cost limit, so the expression itself calls the functions of `call.rs`. It pays for the weight
//! of a variable at each use, for a loop's body before the loop, and for a function before and after the call. What is
//! left are operators, whose work is in proportion to operands that have been paid for.

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SelectExpr, operators,
};

use crate::{SelectorError, call, device, library, meter};

const MAX_DEPTH: usize = 100;

/// The variable in which the macros gather their result. The interpreter appends to it in place, but only while the
/// loop has the form that the macro gave it.
const ACCUMULATOR: &str = "@result";

/// What `transformMap` adds to its result with.
const MAP_INSERT: &str = "cel.@mapInsert";

pub fn rewrite(expression: &IdedExpr) -> Result<IdedExpr, SelectorError> {
    if depth(expression) > MAX_DEPTH {
        return Err(SelectorError::nested_too_deeply());
    }
    Rewriter { variables: vec![device::VARIABLE] }.expression(expression)
}

struct Rewriter<'e> {
    variables: Vec<&'e str>,
}

impl<'e> Rewriter<'e> {
    fn expression(&mut self, expression: &'e IdedExpr) -> Result<IdedExpr, SelectorError> {
        match &expression.expr {
            Expr::Literal(_) => Ok(expression.clone()),
            Expr::Ident(name) if name == ACCUMULATOR => Ok(expression.clone()),
            Expr::Ident(name) if self.variables.contains(&name.as_str()) => {
                Ok(global(call::CHARGE, vec![expression.clone()]))
            }
            Expr::Ident(name) if library::environment().types().find_type(name).is_some() => Ok(expression.clone()),
            Expr::Ident(name) => Err(SelectorError::unsupported(format_args!("{name} is not a known variable"))),
            Expr::Select(select) => {
                let operand = self.expression(&select.operand)?;
                let operand = Box::new(operand_of_lookup(operand, select.test));
                Ok(node(Expr::Select(SelectExpr { operand, field: select.field.clone(), test: select.test })))
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::List(list) => {
                let mut elements = self.each(&list.elements)?;
                for (index, element) in elements.iter_mut().enumerate() {
                    if list.optional_indices.contains(&index) {
                        require_optional(element);
                    }
                }
                Ok(node(Expr::List(ListExpr::new_with_optionals(elements, list.optional_indices.clone()))))
            }
            Expr::Map(map) => {
                let mut entries = Vec::new();
                for entry in &map.entries {
                    let EntryExpr::MapEntry(parsed) = &entry.expr else { return Err(builds_a_message()) };
                    let mut rewritten = entry.clone();
                    if let EntryExpr::MapEntry(rewritten) = &mut rewritten.expr {
                        rewritten.key = self.expression(&parsed.key)?;
                        rewritten.value = self.expression(&parsed.value)?;
                        if parsed.optional {
                            require_optional(&mut rewritten.value);
                        }
                    }
                    entries.push(rewritten);
                }
                Ok(node(Expr::Map(MapExpr { entries })))
            }
            Expr::Struct(_) => Err(builds_a_message()),
            Expr::Unspecified => Err(SelectorError::failed("it is not valid CEL")),
        }
    }

    fn each(&mut self, expressions: &'e [IdedExpr]) -> Result<Vec<IdedExpr>, SelectorError> {
        expressions.iter().map(|expression| self.expression(expression)).collect()
    }

    fn call(&mut self, call: &'e CallExpr) -> Result<IdedExpr, SelectorError> {
        let name = call.func_name.as_str();
        let mut arguments = self.each(&call.args)?;
        let Some(target) = call.target.as_deref() else {
            return operator_or_function(name, arguments);
        };
        if let Expr::Ident(namespace) = &target.expr {
            let qualified = format!("{namespace}.{name}");
            let is_variable = self.variables.contains(&namespace.as_str());
            if !is_variable || library::environment().function(&qualified).is_some() {
                return function(&qualified, false, arguments);
            }
        }
        arguments.insert(0, self.expression(target)?);
        if name == "or" || name == "orValue" {
            return match <[IdedExpr; 2]>::try_from(arguments) {
                Ok([optional, alternative]) => Ok(lazy_alternative(optional, alternative, name == "orValue")),
                Err(arguments) => function(name, true, arguments),
            };
        }
        function(name, true, arguments)
    }

    fn comprehension(&mut self, parsed: &'e ComprehensionExpr) -> Result<IdedExpr, SelectorError> {
        let mut iter_range = self.expression(&parsed.iter_range)?;
        if !is_binding(parsed) {
            let body = size(&parsed.loop_cond) + size(&parsed.loop_step);
            iter_range = global(call::LOOP, vec![iter_range, node(Expr::Literal(LiteralValue::UInt(body.into())))]);
        }
        let accu_init = self.expression(&parsed.accu_init)?;
        let outer = self.variables.len();
        self.variables.push(&parsed.accu_var);
        let result = self.expression(&parsed.result)?;
        self.variables.push(&parsed.iter_var);
        self.variables.extend(parsed.iter_var2.as_deref());
        let loop_cond = self.expression(&parsed.loop_cond)?;
        let loop_step = self.expression(&parsed.loop_step)?;
        self.variables.truncate(outer);
        Ok(node(Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range,
            iter_var: parsed.iter_var.clone(),
            iter_var2: parsed.iter_var2.clone(),
            accu_var: parsed.accu_var.clone(),
            accu_init,
            loop_cond,
            loop_step,
            result,
        }))))
    }
}

fn operator_or_function(name: &str, mut arguments: Vec<IdedExpr>) -> Result<IdedExpr, SelectorError> {
    let accumulates = arguments.first().is_some_and(|first| matches!(&first.expr, Expr::Ident(v) if v == ACCUMULATOR));
    match name {
        operators::EQUALS => Ok(global(call::EQUALS, arguments)),
        operators::NOT_EQUALS => Ok(global(call::DIFFERS, arguments)),
        // Kubernetes does not evaluate the left side, which may be an error.
        operators::IN if arguments.last().is_some_and(is_empty_list) => {
            Ok(node(Expr::Literal(LiteralValue::Boolean(false.into()))))
        }
        operators::IN => Ok(global(call::CONTAINS, arguments)),
        // Each `+` of a chain copies all that came before it, and any of these may make a NaN.
        operators::ADD | operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE if !accumulates => {
            Ok(global(call::CHARGE, vec![global(name, arguments)]))
        }
        operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT => {
            if let Some(operand) = arguments.first_mut() {
                *operand = operand_of_lookup(std::mem::take(operand), name != operators::INDEX);
            }
            Ok(global(name, arguments))
        }
        operators::ADD
        | operators::MODULO
        | operators::NEGATE
        | operators::LESS
        | operators::LESS_EQUALS
        | operators::GREATER
        | operators::GREATER_EQUALS
        | operators::LOGICAL_AND
        | operators::LOGICAL_OR
        | operators::LOGICAL_NOT
        | operators::CONDITIONAL
        | operators::NOT_STRICTLY_FALSE
        | MAP_INSERT => Ok(global(name, arguments)),
        _ => function(name, false, arguments),
    }
}

/// For `[?x]` and `{?key: x}`, where the interpreter would take any value.
fn require_optional(value: &mut IdedExpr) {
    *value = global(call::REQUIRE_OPTIONAL, vec![std::mem::take(value)]);
}

fn operand_of_lookup(operand: IdedExpr, tests_presence: bool) -> IdedExpr {
    global(if tests_presence { call::TEST_PRESENCE_IN } else { call::LOOK_UP_IN }, vec![operand])
}

/// A call of a function of the library. A member function's first argument is its receiver.
fn function(name: &str, is_member: bool, mut arguments: Vec<IdedExpr>) -> Result<IdedExpr, SelectorError> {
    if !library::has_function(name, is_member, arguments.len()) {
        return Err(SelectorError::unsupported(format_args!("the function {name}() is not supported")));
    }
    arguments.insert(0, node(Expr::Literal(LiteralValue::String(name.to_owned().into()))));
    Ok(global(if is_member { call::MEMBER_FUNCTION } else { call::FUNCTION }, arguments))
}

/// `or` and `orValue` evaluate their argument only for an empty optional. The interpreter's own always do, and so
/// would fail on `a.?x.orValue(a.y)` for a device that has `x` alone.
fn lazy_alternative(optional: IdedExpr, alternative: IdedExpr, unwrap: bool) -> IdedExpr {
    const VARIABLE: &str = "@optional";
    let variable = || node(Expr::Ident(VARIABLE.into()));
    let present = if unwrap { global(call::UNWRAP, vec![variable()]) } else { variable() };
    let is_none = global(call::IS_NONE, vec![variable()]);
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: VARIABLE.into(),
        accu_init: optional,
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: variable(),
        result: global(operators::CONDITIONAL, vec![is_none, alternative, present]),
    })))
}

fn builds_a_message() -> SelectorError {
    SelectorError::unsupported("building a message is not supported")
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn global(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.into(), target: None, args }))
}

/// Whether a comprehension only gives a name to a value, as `cel.bind` does.
pub fn is_binding(comprehension: &ComprehensionExpr) -> bool {
    is_empty_list(&comprehension.iter_range)
}

fn is_empty_list(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::List(list) if list.elements.is_empty())
}

pub fn children(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) => Vec::new(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Comprehension(parts) => {
            vec![&parts.iter_range, &parts.accu_init, &parts.loop_cond, &parts.loop_step, &parts.result]
        }
    }
}

pub fn depth(expression: &IdedExpr) -> usize {
    1 + children(expression).into_iter().map(depth).max().unwrap_or(0)
}

/// The steps that it takes to evaluate each node once.
fn size(expression: &IdedExpr) -> u64 {
    let bytes = match &expression.expr {
        Expr::Literal(literal) => meter::byte_length(literal.to_val().as_ref()),
        Expr::Ident(name) | Expr::Select(SelectExpr { field: name, .. }) => name.len() as u64,
        Expr::Comprehension(parts) => {
            (parts.accu_var.len() + parts.iter_var.len() + parts.iter_var2.as_ref().map_or(0, String::len)) as u64
        }
        _ => 0,
    };
    meter::steps_for_bytes(bytes) + children(expression).into_iter().map(size).sum::<u64>()
}
