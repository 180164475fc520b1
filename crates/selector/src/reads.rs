//! Finds the attributes and capacities that an expression can read.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use crate::{device, rewrite};

/// Names without their domains.
#[derive(Debug, Default)]
pub struct Reads {
    names: BTreeSet<String>,
    /// The expression uses a map as a whole, or computes a name.
    everything: bool,
}

/// The part of the device that an expression stands for, or an optional of it.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Device,
    /// `device.attributes` or `device.capacity`.
    Domains,
    /// The attributes or capacities of one domain.
    Names,
    /// A value that depends only on the names that have been noted.
    Other,
}

/// Variables, the innermost last.
type Scope<'e> = Vec<(&'e str, Part)>;

impl Reads {
    pub fn of(expression: &IdedExpr) -> Reads {
        let mut reads = Reads::default();
        reads.use_whole(expression, &mut vec![(device::VARIABLE, Part::Device)]);
        reads
    }

    pub fn includes(&self, name: &str) -> bool {
        self.everything || self.names.contains(name)
    }

    fn use_whole<'e>(&mut self, expression: &'e IdedExpr, scope: &mut Scope<'e>) {
        if self.part(expression, scope) != Part::Other {
            self.everything = true;
        }
    }

    fn part<'e>(&mut self, expression: &'e IdedExpr, scope: &mut Scope<'e>) -> Part {
        match &expression.expr {
            Expr::Ident(name) => {
                scope.iter().rev().find(|(variable, _)| variable == name).map_or(Part::Other, |&(_, part)| part)
            }
            Expr::Select(select) => {
                let operand = self.part(&select.operand, scope);
                let member = self.member(operand, Some(&select.field));
                if select.test { Part::Other } else { member }
            }
            Expr::Call(call) => self.call(call, scope),
            Expr::Comprehension(comprehension) => {
                self.use_whole(&comprehension.iter_range, scope);
                // `cel.bind` is a comprehension over nothing, whose accumulator is the variable.
                let accumulator = self.part(&comprehension.accu_init, scope);
                let outer = scope.len();
                scope.push((&comprehension.accu_var, accumulator));
                let result = self.part(&comprehension.result, scope);
                if !rewrite::is_binding(comprehension) {
                    scope.push((&comprehension.iter_var, Part::Other));
                    scope.extend(comprehension.iter_var2.as_deref().map(|variable| (variable, Part::Other)));
                    self.use_whole(&comprehension.loop_cond, scope);
                    self.use_whole(&comprehension.loop_step, scope);
                }
                scope.truncate(outer);
                result
            }
            _ => {
                for child in rewrite::children(expression) {
                    self.use_whole(child, scope);
                }
                Part::Other
            }
        }
    }

    fn call<'e>(&mut self, call: &'e CallExpr, scope: &mut Scope<'e>) -> Part {
        match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                self.use_whole(key, scope);
                let operand = self.part(operand, scope);
                self.member(operand, string_literal(key))
            }
            (operators::IN, [key, container]) => {
                self.use_whole(key, scope);
                match self.part(container, scope) {
                    // A domain is there if any name in it is.
                    Part::Device | Part::Domains => self.everything = true,
                    container => _ = self.member(container, string_literal(key)),
                }
                Part::Other
            }
            _ => {
                for argument in call.target.as_deref().into_iter().chain(&call.args) {
                    self.use_whole(argument, scope);
                }
                Part::Other
            }
        }
    }

    /// Looks up `key`, which is `None` if it is computed.
    fn member(&mut self, operand: Part, key: Option<&str>) -> Part {
        match (operand, key) {
            (Part::Device, Some(device::ATTRIBUTES | device::CAPACITY)) => return Part::Domains,
            (Part::Domains, _) => return Part::Names,
            (Part::Names, Some(name)) => _ = self.names.insert(name.to_owned()),
            (Part::Device | Part::Names, None) => self.everything = true,
            (Part::Device | Part::Other, _) => {}
        }
        Part::Other
    }
}

fn string_literal(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
