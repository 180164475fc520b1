//! The bridge's `--cloud-config` file and its form of `--nodes`.

use crate::connection::Connection;
use crate::messages::bridge::JoinSettings;
use bellows_cloud::config::{ConfigError, split_bounds};
use bellows_model::text::parse_bool;
use bellows_model::{GroupOptions, Labels, Str};
use serde_json::Value;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

/// What the servers' example files use. They answer an increase only once the instances have joined the cluster.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;
const NODES_FORM: &str = "MIN:MAX:INCLUDE_EXISTING/NAME|label=value;label=value";

/// The two layouts of the `Connect` request. A has the kubeadm join settings, and B does not.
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

/// The flags that concern a bridge.
#[derive(Debug)]
pub struct BridgeSettings {
    pub groups: Vec<DeclaredGroup>,
    pub autoprovisions: bool,
    /// `None` asks the server.
    pub revision: Option<Revision>,
    pub cores: RangeInclusive<i64>,
    pub memory: RangeInclusive<i64>,
    pub defaults: GroupOptions,
    /// False for a dry run.
    pub acts: bool,
}

/// A group from `--nodes`.
#[derive(Debug, PartialEq)]
pub struct DeclaredGroup {
    pub(super) name: Str,
    pub(super) bounds: RangeInclusive<u32>,
    /// Whether the server also counts nodes that are marked with the group's name but that it did not create.
    pub(super) includes_existing: bool,
    pub(super) labels: Labels,
}

impl FromStr for DeclaredGroup {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        // A manifest's arguments pass through no shell, so quotes copied from a command line are still there.
        Self::parse(spec.trim().trim_matches('"')).map_err(|cause| format!("--nodes={spec}: {cause}"))
    }
}

impl DeclaredGroup {
    fn parse(spec: &str) -> Result<Self, String> {
        let (bounds, rest) = split_bounds(spec, NODES_FORM)?;
        let (group, labels) = rest.split_once('|').unwrap_or((rest, ""));
        let (includes_existing, name) = group.split_once('/').unwrap_or_default();
        if name.is_empty() {
            return Err(format!("expected {NODES_FORM}"));
        }
        let labels = parse_labels(labels)?;
        Ok(Self { name: name.into(), bounds, includes_existing: parse_bool(includes_existing)?, labels })
    }
}

fn parse_labels(text: &str) -> Result<Labels, String> {
    if text.is_empty() {
        return Ok(Labels::default());
    }
    let parse_label = |pair: &str| match pair.split_once('=') {
        Some((key, value)) if !key.is_empty() && !value.contains('=') => Ok((Str::from(key), Str::from(value))),
        _ => Err(format!("the label {pair:?} is not KEY=VALUE")),
    };
    text.split(';').map(parse_label).collect()
}

pub(super) struct File {
    pub connection: Connection,
    pub secret: String,
    /// `None` if the file has none, because empty settings would replace the server's own.
    pub join: Option<JoinSettings>,
}

impl File {
    pub fn parse(json: &str) -> Result<Self, ConfigError> {
        let file: Value =
            serde_json::from_str(json).map_err(|error| ConfigError::new(format!("it is not valid JSON: {error}")))?;
        let address = string_field(&file, "address")?;
        let address = address.parse().map_err(|cause| ConfigError::new(format!("address: {cause}")))?;
        let timeout = parse_timeout(field(&file, "timeout"))?;
        let join = parse_join_settings(field(&file, "config"))?;
        let secret = string_field(&file, "secret")?;
        let secrets = vec![secret.clone(), join.token.clone()];
        let connection = Connection::new(address, None, timeout, secrets).map_err(ConfigError::new)?;
        let join = if join == JoinSettings::default() { None } else { Some(join) };
        Ok(Self { connection, secret, join })
    }
}

fn parse_timeout(value: &Value) -> Result<Duration, ConfigError> {
    if value.is_null() {
        return Ok(DEFAULT_TIMEOUT);
    }
    match value.as_u64() {
        Some(0) => Ok(DEFAULT_TIMEOUT),
        Some(seconds) if seconds <= MAX_TIMEOUT_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err(ConfigError::new("timeout must be a whole number of seconds, up to a day")),
    }
}

fn parse_join_settings(config: &Value) -> Result<JoinSettings, ConfigError> {
    let mut join = JoinSettings {
        address: string_field(config, "kubeAdmAddress")?,
        token: string_field(config, "kubeAdmToken")?,
        ca_cert: string_field(config, "kubeAdmCACert")?,
        extra_arguments: Vec::new(),
    };
    if let Some(arguments) = field(config, "kubeAdmExtraArguments").as_array() {
        for argument in arguments {
            join.extra_arguments.push(string(argument, "each of kubeAdmExtraArguments")?);
        }
    }
    Ok(join)
}

/// Ignores the case of keys, as Go's JSON decoder does. A missing field is null.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let Some(fields) = object.as_object() else { return &Value::Null };
    fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn string_field(object: &Value, key: &str) -> Result<String, ConfigError> {
    string(field(object, key), key)
}

/// The error does not quote the value, because it may be the secret.
fn string(value: &Value, name: &str) -> Result<String, ConfigError> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        _ => Err(ConfigError::new(format!("{name} must be a string"))),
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
        assert_eq!((file.secret.as_str(), file.connection.timeout.as_secs(), file.join.is_none()), ("s", 300, true));
    }
}
