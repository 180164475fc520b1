//! The functions that a selector can call: those of the `cel` crate that Kubernetes has too, and Kubernetes' own.

pub mod equality;
pub mod lists;
pub mod quantity;
mod regex;
pub mod version;

use std::sync::{Arc, LazyLock};

use cel::common::types::CelInt;
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, extensions};

use crate::call;

pub type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// The `cel` crate follows a later version of `format` than Kubernetes does, which writes numbers and lists otherwise.
const WITHHELD: [&str; 1] = ["format"];

pub fn environment() -> &'static Arc<Env> {
    static ENVIRONMENT: LazyLock<Arc<Env>> =
        LazyLock::new(|| Arc::new(declare().expect("the declarations are fixed, and every test makes them")));
    &ENVIRONMENT
}

fn declare() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [
        extensions::bindings,
        extensions::lists,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        call::register,
        lists::register,
        quantity::register,
        regex::register,
        version::register,
    ] {
        env.add_extension(extension)?;
    }
    Ok(env)
}

/// A member function's receiver counts among its arguments.
pub fn has_function(name: &str, is_member: bool, argument_count: usize) -> bool {
    let Some(declared) = environment().function(name) else { return false };
    !WITHHELD.contains(&name)
        && (declared.overloads())
            .any(|overload| overload.is_member_function() == is_member && overload.arg_types().len() == argument_count)
}

pub fn exactly<'b, 'v, const N: usize>(arguments: Arguments<'b, 'v>) -> Result<[CowVal<'b, 'v>; N], ExecutionError> {
    arguments.try_into().map_err(|arguments: Vec<_>| ExecutionError::invalid_argument_count(N, arguments.len()))
}

pub fn integer(value: &dyn Val) -> Result<i64, ExecutionError> {
    value.downcast_ref::<CelInt>().map(|number| *number.inner()).ok_or_else(|| wrong_type(value, "int"))
}

pub fn wrong_type(value: &dyn Val, wanted: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: value.get_type().name().into(), want: wanted.into() }
}

/// Makes a type with an `is_equal` method a CEL value whose only operator is equality.
macro_rules! opaque_value {
    ($rust_type:ty, $name:literal) => {
        impl cel::common::value::Val for $rust_type {
            fn get_type(&self) -> &cel::common::types::Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static cel::common::types::Type {
                use cel::common::types::{Kind, Type};
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn cel::common::value::Val) -> bool {
                other.downcast_ref::<Self>().is_some_and(|other| self.is_equal(other))
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn cel::common::value::Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn std::any::Any> {
                Some(self)
            }
        }

        impl cel::common::value::StaticVal for $rust_type {}
    };
}
use opaque_value;
