//! Kubernetes' functions on semantic versions.

use std::cmp::Ordering;
use std::sync::Arc;

use cel::common::types::{CelBool, CelInt, CelString};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};

use crate::meter::give_up;

/// The meter counts a version as one step, whatever its length. An attribute has at most 64 bytes.
const MAX_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Version(Arc<semver::Version>);

super::opaque_value!(Version, "semver");

impl Version {
    pub fn parse(text: &str) -> Option<Version> {
        semver::Version::parse(text).ok().map(Arc::new).map(Version)
    }

    /// Build metadata plays no part.
    fn order(&self, other: &Version) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }

    fn is_equal(&self, other: &Version) -> bool {
        self.order(other).is_eq()
    }
}

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn semver: (CelString) -> Result<Version>)?;
    add_overload!(env, fn lenient_semver: (CelString, CelBool) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn is_semver: (CelString) -> Result<CelBool>)?;
    add_overload!(env, fn is_lenient_semver: (CelString, CelBool) -> Result<CelBool>, name = "isSemver")?;
    add_member_overload!(env, fn is_greater_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Version, Version) -> CelInt)?;
    add_member_overload!(env, fn major: (Version) -> CelInt)?;
    add_member_overload!(env, fn minor: (Version) -> CelInt)?;
    add_member_overload!(env, fn patch: (Version) -> CelInt)
}

fn read(text: &str, lenient: bool) -> Result<Option<Version>, ExecutionError> {
    if text.len() > MAX_BYTES {
        return Err(give_up(format_args!("a version of more than {MAX_BYTES} bytes is not supported")));
    }
    if !lenient {
        return Ok(Version::parse(text));
    }
    // A lenient version may start with `v`, have leading zeros, and end after its first or second number.
    let given: Vec<&str> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').collect();
    let mut parts = ["0"; 3].map(String::from);
    for (part, given) in parts.iter_mut().zip(given) {
        let trimmed = given.trim_start_matches('0');
        *part = if given.len() <= 1 {
            given.into()
        } else if trimmed.starts_with(|c: char| c.is_ascii_digit()) {
            trimmed.into()
        } else {
            format!("0{trimmed}")
        };
    }
    Ok(Version::parse(&parts.join(".")))
}

fn semver(text: &CelString<'_>) -> Result<Version, ExecutionError> {
    lenient_semver(text, &false.into())
}

fn lenient_semver(text: &CelString<'_>, lenient: &CelBool) -> Result<Version, ExecutionError> {
    read(text, *lenient.inner())?
        .ok_or_else(|| ExecutionError::function_error("semver", format!("{:?} is not a version", text.inner())))
}

fn is_semver(text: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    is_lenient_semver(text, &false.into())
}

fn is_lenient_semver(text: &CelString<'_>, lenient: &CelBool) -> Result<CelBool, ExecutionError> {
    Ok(read(text, *lenient.inner())?.is_some().into())
}

fn is_greater_than(left: &Version, right: &Version) -> CelBool {
    left.order(right).is_gt().into()
}

fn is_less_than(left: &Version, right: &Version) -> CelBool {
    left.order(right).is_lt().into()
}

fn compare_to(left: &Version, right: &Version) -> CelInt {
    (left.order(right) as i64).into()
}

fn major(version: &Version) -> CelInt {
    (version.0.major as i64).into()
}

fn minor(version: &Version) -> CelInt {
    (version.0.minor as i64).into()
}

fn patch(version: &Version) -> CelInt {
    (version.0.patch as i64).into()
}
