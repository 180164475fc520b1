//! The bridge's JSON file and its form of `--nodes`.

use crate::link::Link;
use crate::messages::bridge::JoinSettings;
use bellows_cloud::config::{ConfigError, split_bounds};
use bellows_model::text::parse_bool;
use bellows_model::{GroupOptions, Labels, Str};
use serde_json::Value;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

const DEFAULT_TIMEOUT_SECONDS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revision {
    A,
    B,
}

impl FromStr for Revision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "a" | "A" => Ok(Self::A),
            "b" | "B" => Ok(Self::B),
            _ => Err("expected a or b"),
        }
    }
}

/// What the flags say to a bridge.
#[derive(Debug)]
pub struct BridgeSettings {
    pub groups: Vec<DeclaredGroup>,
    pub autoprovisions: bool,
    /// `None` asks the server.
    pub revision: Option<Revision>,
    pub cores: RangeInclusive<i64>,
    pub memory: RangeInclusive<i64>,
    pub defaults: GroupOptions,
    pub acts: bool,
}

#[derive(Debug, PartialEq)]
pub struct DeclaredGroup {
    pub(super) name: Str,
    pub(super) bounds: RangeInclusive<u32>,
    pub(super) includes_existing: bool,
    pub(super) labels: Labels,
}

impl FromStr for DeclaredGroup {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        const FORM: &str = "MIN:MAX:INCLUDE_EXISTING/NAME|label=value;label=value";
        let parse = || {
            // A manifest's arguments pass through no shell, so quotes copied from one arrive as they are.
            let (bounds, rest) = split_bounds(spec.trim().trim_matches('"'), FORM)?;
            let (group, labels) = rest.split_once('|').unwrap_or((rest, ""));
            let (includes, name) =
                group.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or(format!("expected {FORM}"))?;
            let label = |pair: &str| match pair.split_once('=') {
                Some((key, value)) if !key.is_empty() && !value.contains('=') => Ok((Str::from(key), Str::from(value))),
                _ => Err(format!("the label {pair:?} is not KEY=VALUE")),
            };
            let labels = labels.split(';').filter(|_| !labels.is_empty()).map(label).collect::<Result<_, _>>()?;
            Ok::<_, String>(Self { name: name.into(), bounds, includes_existing: parse_bool(includes)?, labels })
        };
        parse().map_err(|cause| format!("--nodes={spec}: {cause}"))
    }
}

pub(super) struct File {
    pub link: Link,
    pub secret: String,
    pub join: Option<JoinSettings>,
}

/// Go reads keys in any case.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let entries = object.as_object().into_iter().flatten();
    entries.filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value).next().unwrap_or(&Value::Null)
}

/// No error quotes a value, since it may be the secret.
fn text(value: &Value, key: &str) -> Result<String, ConfigError> {
    serde_json::from_value::<Option<String>>(value.clone())
        .map(Option::unwrap_or_default)
        .map_err(|_| ConfigError::new(format!("{key} must be a string")))
}

impl File {
    pub fn parse(json: &str) -> Result<Self, ConfigError> {
        let file: Value =
            serde_json::from_str(json).map_err(|error| ConfigError::new(format!("it is not valid JSON: {error}")))?;
        let get = |object: &Value, key: &str| text(field(object, key), key);
        let address = get(&file, "address")?.parse().map_err(|cause| ConfigError::new(format!("address: {cause}")))?;
        let seconds = match field(&file, "timeout") {
            Value::Null => None,
            given => Some(
                given
                    .as_u64()
                    .filter(|&it| it <= 86_400)
                    .ok_or_else(|| ConfigError::new("timeout must be a whole number of seconds, up to a day"))?,
            ),
        };

        let config = field(&file, "config");
        let arguments = field(config, "kubeAdmExtraArguments").as_array().into_iter().flatten();
        let join = JoinSettings {
            address: get(config, "kubeAdmAddress")?,
            token: get(config, "kubeAdmToken")?,
            ca_cert: get(config, "kubeAdmCACert")?,
            extra_arguments: arguments.map(|it| text(it, "each of kubeAdmExtraArguments")).collect::<Result<_, _>>()?,
        };
        let secret = get(&file, "secret")?;
        let timeout = Duration::from_secs(seconds.filter(|&it| it > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS));
        let link =
            Link::new(address, None, timeout, vec![secret.clone(), join.token.clone()]).map_err(ConfigError::new)?;
        // Empty settings would replace the server's own.
        Ok(Self { link, secret, join: (join != JoinSettings::default()).then_some(join) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_of_a_declared_group_is_kept() {
        let group: DeclaredGroup = "0:3:true/data-pool|tier=data;backup=true;empty=".parse().unwrap();
        let labels = [("tier", "data"), ("backup", "true"), ("empty", "")].into_iter().collect();
        assert_eq!(group, DeclaredGroup { name: "data-pool".into(), bounds: 0..=3, includes_existing: true, labels });
        assert_eq!("1:1:f/a|".parse::<DeclaredGroup>(), "1:1:false/a".parse());
        for spec in [
            "0:3:workers",
            "3:0:true/a",
            "0:3:true/",
            "0:3:yes/a",
            "0:3:true/a|b=c;",
            "0:3:true/a|b",
            "0:3:true/a|b=c=d",
        ] {
            assert!(spec.parse::<DeclaredGroup>().unwrap_err().contains(spec));
        }
    }

    #[test]
    fn a_wrong_file_is_not_quoted() {
        for json in [
            r#"{"address": "a:1", "secret": 31337}"#,
            r#"{"secret": "31337" "#,
            r#"{"address": "31337"}"#,
            r#"{"address": "a:1", "timeout": "31337"}"#,
        ] {
            assert!(!File::parse(json).err().unwrap().to_string().contains("31337"));
        }
        let file = File::parse(r#"{"Address": "a:1", "SECRET": "s", "unknown": 1}"#).ok().unwrap();
        assert_eq!((file.secret.as_str(), file.link.timeout.as_secs(), file.join.is_none()), ("s", 300, true));
    }
}
