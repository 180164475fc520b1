//! Taints and tolerations.

use crate::Str;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: Str,
    pub value: Str,
    pub effect: Effect,
}

impl Effect {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "NoSchedule" => Some(Self::NoSchedule),
            "PreferNoSchedule" => Some(Self::PreferNoSchedule),
            "NoExecute" => Some(Self::NoExecute),
            _ => None,
        }
    }
}

impl Taint {
    pub fn no_schedule(key: &'static str) -> Self {
        Self { key: Str::new_static(key), value: Str::default(), effect: Effect::NoSchedule }
    }

    /// Whether it keeps a pod with these tolerations off the node.
    pub fn is_not_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        self.effect != Effect::PreferNoSchedule && !tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// A field that is `None` matches anything, so `value` is `None` for the operator `Exists`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    pub key: Option<Str>,
    pub value: Option<Str>,
    pub effect: Option<Effect>,
}

impl Toleration {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// A toleration with the operator `Gt` or `Lt`, which Kubernetes accepts from 1.35 behind a feature gate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NumericToleration {
    pub key: Option<Str>,
    pub bound: NumericBound,
    pub effect: Option<Effect>,
}

/// The values of a taint that a [`NumericToleration`] tolerates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NumericBound {
    Above(i64),
    Below(i64),
}

impl NumericToleration {
    /// A taint's or toleration's value as a number. Kubernetes allows no plus sign and no leading zero here.
    pub fn parse_value(text: &str) -> Option<i64> {
        text.parse::<i64>().ok().filter(|number| number.to_string() == text)
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let is_within_bound = |value: i64| match self.bound {
            NumericBound::Above(bound) => value > bound,
            NumericBound::Below(bound) => value < bound,
        };
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
            && Self::parse_value(&taint.value).is_some_and(is_within_bound)
    }
}
