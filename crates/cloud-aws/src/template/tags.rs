//! Parses the tags under `k8s.io/cluster-autoscaler/node-template/`.

use super::devices::DevicesTag;
use bellows_model::text::{parse_bool, parse_duration};
use bellows_model::{Effect, GroupOptions, Resources, Str, Taint, quantity};
use std::collections::BTreeMap;

const PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";
/// Each local volume is simulated on every new node, so a mistyped count must not be able to exhaust memory.
pub(super) const MAX_DISKS: u32 = 1000;

/// The value of a `local-volume` tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disks {
    Given { count: u32, size: i64 },
    InstanceStore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    ScalingGroup,
    /// Its labels and taints are fields of its own, not tags.
    ManagedGroup,
}

#[derive(Debug, Default)]
pub(crate) struct Tags {
    pub labels: BTreeMap<Str, Str>,
    pub taints: Vec<Taint>,
    pub resources: BTreeMap<Str, i64>,
    pub drivers: Vec<Str>,
    /// By storage class.
    pub disks: BTreeMap<Str, Disks>,
    /// By what follows `devices/` in the key.
    pub devices: BTreeMap<Str, DevicesTag>,
    pub price_per_hour: Option<f64>,
    pub options: GroupOptions,
    /// What is wrong with each bad tag.
    pub problems: Vec<String>,
}

impl Tags {
    /// Adds `tags`. They override those that were read earlier.
    pub fn read<'a>(&mut self, source: Source, tags: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (key, value) in tags.into_iter().collect::<BTreeMap<_, _>>() {
            if let Err(cause) = self.read_one(source, key, value) {
                self.problems.push(format!("the tag {key}={value:?} is skipped: {cause}"));
            }
        }
    }

    fn read_one(&mut self, source: Source, key: &str, value: &str) -> Result<(), String> {
        let is_on_scaling_group = source == Source::ScalingGroup;
        // Upstream finds the prefix anywhere in a key.
        let Some((_, rest)) = key.split_once(PREFIX) else {
            // As in upstream, a tag `eks:NAME` becomes the label `NAME`.
            if is_on_scaling_group
                && let Some((_, name)) = key.split_once("eks:")
                && !name.is_empty()
            {
                self.labels.insert(name.into(), value.into());
            }
            return Ok(());
        };
        match rest.split_once('/').unwrap_or((rest, "")) {
            ("csi-driver", "") => self.drivers = drivers(value),
            ("price-per-hour", "") => self.price_per_hour = Some(number(value, f64::MAX)?),
            (_, "") => return Err("Bellows does not know it".into()),
            ("resources", name) => {
                let amount = Resources::parse_amount(name, value).map_err(|error| error.to_string())?;
                self.resources.insert(name.into(), amount);
            }
            ("local-volume", class) => {
                self.disks.insert(class.into(), disks(value)?);
            }
            ("devices", name) => {
                self.devices.insert(name.into(), DevicesTag::parse(name, value)?);
            }
            ("label" | "taint" | "autoscaling-options", _) if !is_on_scaling_group => {}
            ("label", name) => {
                self.labels.insert(name.into(), value.into());
            }
            ("taint", name) => self.read_taint(key, name, value),
            ("autoscaling-options", name) => self.read_option(name, value)?,
            _ => return Err("Bellows does not know it".into()),
        }
        Ok(())
    }

    /// A taint with no valid effect is kept, since without it the group would be grown for pods that it keeps away.
    fn read_taint(&mut self, tag: &str, key: &str, text: &str) {
        let (value, effect) = match text.split_once(':') {
            Some((value, effect)) => (value, Effect::named(effect)),
            None if Effect::named(text).is_some() => ("", Effect::named(text)),
            None => (text, None),
        };
        let taint = Taint { key: key.into(), value: value.into(), effect: effect.unwrap_or(Effect::NoSchedule) };
        if effect.is_none() || !text.contains(':') {
            self.problems.push(format!("the tag {tag}={text:?} is not VALUE:EFFECT, and is taken to mean {taint}"));
        }
        self.taints.push(taint);
    }

    fn read_option(&mut self, name: &str, value: &str) -> Result<(), String> {
        let options = &mut self.options;
        match name {
            "scaledownutilizationthreshold" => options.utilization_threshold = Some(number(value, 1.0)?),
            "scaledowngpuutilizationthreshold" => options.gpu_utilization_threshold = Some(number(value, 1.0)?),
            "scaledownunneededtime" => options.unneeded_time = Some(parse_duration(value)?),
            "scaledownunreadytime" => options.unready_time = Some(parse_duration(value)?),
            "maxnodeprovisiontime" => options.max_provision_time = Some(parse_duration(value)?),
            "maxnodestartuptime" => options.max_startup_time = Some(parse_duration(value)?),
            "ignoredaemonsetsutilization" => options.ignore_daemon_utilization = Some(parse_bool(value)?),
            _ => return Err("there is no such option".into()),
        }
        Ok(())
    }
}

fn number(text: &str, max: f64) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(number) if (0.0..=max).contains(&number) => Ok(number),
        _ => Err("it is not a number in range".into()),
    }
}

fn drivers(text: &str) -> Vec<Str> {
    let mut names: Vec<Str> = Vec::new();
    for name in text.split(',').map(str::trim).filter(|name| !name.is_empty() && !name.contains(['=', ' ', '\t'])) {
        if !names.iter().any(|known| known == name) {
            names.push(name.into());
        }
    }
    names
}

fn disks(text: &str) -> Result<Disks, &'static str> {
    let text = text.trim();
    if text == "instance-store" {
        return Ok(Disks::InstanceStore);
    }
    let (count, size) = text.split_once('x').unwrap_or(("1", text));
    match (count.parse(), quantity::parse_units(size)) {
        (Ok(count @ ..=MAX_DISKS), Ok(size @ 1..)) => Ok(Disks::Given { count, size }),
        _ => Err("expected a count and a size such as 2x400Gi, or instance-store"),
    }
}
