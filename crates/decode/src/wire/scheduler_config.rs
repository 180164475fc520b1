//! Decodes a KubeSchedulerConfiguration, with kube-scheduler's rules for merging its lists of plugins.

use super::common::{Meta, wire_structs};
use super::placement::{NodeAffinity, SpreadWire};
use super::scalars::{List, OrEmpty, Text};
use super::without_position;
use crate::files::Manifest;
use bellows_model::{FilterPlugin, SchedulerProfile, SchedulerProfiles, SpreadConstraint, Str};
use std::collections::BTreeSet;
use std::sync::Arc;

const KIND: &str = "KubeSchedulerConfiguration";
const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// A pod cannot start on a node that these would refuse, so Bellows never leaves them out.
const ALWAYS_SIMULATED: [&str; 2] = ["VolumeBinding", "DynamicResources"];
/// The filters that fail every pod unless their PreFilter step has run.
const NEEDING_PRE_FILTER: [&str; 7] = [
    "NodePorts",
    "NodeResourcesFit",
    "VolumeRestrictions",
    "VolumeBinding",
    "PodTopologySpread",
    "InterPodAffinity",
    "DynamicResources",
];
/// The scheduler's other plugins, none of which changes a fit that Bellows simulates.
const OTHER_BUILT_IN: [&str; 12] = [
    "SchedulingGates",
    "PrioritySort",
    "NodeName",
    "DefaultPreemption",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
    "DefaultBinder",
    "GangScheduling",
    "EBSLimits",
    "GCEPDLimits",
    "AzureDiskLimits",
    "CinderLimits",
];

wire_structs! {
    struct ConfigWire { kind: Text, profiles: List<OrEmpty<ProfileWire>>, extenders: List<OrEmpty<Extender>> }
    struct Extender { filter_verb: Text }

    struct ProfileWire { scheduler_name: Text, plugins: OrEmpty<Plugins>, plugin_config: List<OrEmpty<PluginConfig>> }
    struct Plugins { multi_point: OrEmpty<PluginSet>, pre_filter: OrEmpty<PluginSet>, filter: OrEmpty<PluginSet> }
    struct PluginSet { enabled: List<OrEmpty<Plugin>>, disabled: List<OrEmpty<Plugin>> }
    struct Plugin { name: Text }

    struct PluginConfig { name: Text, args: OrEmpty<Manifest> }
    struct FitArgs { ignored_resources: List<Text>, ignored_resource_groups: List<Text> }
    struct AffinityArgs { added_affinity: OrEmpty<NodeAffinity> }
    struct SpreadArgs { default_constraints: List<SpreadWire>, defaulting_type: Text }
}

/// What `--scheduler-config-file` holds.
#[derive(Clone, Debug, Default)]
pub struct SchedulerConfig {
    pub profiles: SchedulerProfiles,
    /// One sentence for each setting that can change a fit and that Bellows does not simulate as it is.
    pub warnings: Vec<String>,
}

impl SchedulerConfig {
    /// The error does not name the file.
    pub fn decode(manifest: &Manifest) -> Result<Self, String> {
        let wire: ConfigWire = read(manifest)?;
        if &*wire.kind != KIND {
            return Err(format!("its kind is {:?}, not {KIND}", &*wire.kind));
        }
        let mut config = Self::default();
        let mut names = BTreeSet::new();
        for profile in wire.profiles.iter() {
            let name = match profile.scheduler_name.clone().non_empty() {
                Some(name) => name,
                None if wire.profiles.len() == 1 => DEFAULT_SCHEDULER.into(),
                None => return Err("each of several profiles needs a schedulerName".into()),
            };
            if !names.insert(name.clone()) {
                return Err(format!("two profiles have the schedulerName {name}"));
            }
            let decoded = profile.profile(name.clone()).map_err(|cause| format!("profile {name}: {cause}"))?;
            config
                .warnings
                .extend(profile.warnings(&decoded).iter().map(|warning| format!("profile {name} {warning}")));
            config.profiles.0.push(Arc::new(decoded));
        }
        if wire.extenders.iter().any(|extender| !extender.filter_verb.is_empty()) {
            config.warnings.push("an extender filters nodes, and Bellows does not call it".into());
        }
        Ok(config)
    }
}

fn read<W: serde::de::DeserializeOwned>(manifest: &Manifest) -> Result<W, String> {
    serde_path_to_error::deserialize(manifest)
        .map_err(|error| format!("{}: {}", error.path(), without_position(error.inner())))
}

impl PluginSet {
    fn enables(&self, plugin: &str) -> bool {
        self.enabled.iter().any(|enabled| &*enabled.name == plugin)
    }

    fn disables(&self, plugin: &str) -> bool {
        self.disabled.iter().any(|disabled| &*disabled.name == plugin || &*disabled.name == "*")
    }
}

impl Plugins {
    /// Whether one of the default plugins runs at an extension point. What is enabled wins over what is disabled.
    fn runs_at(&self, point: &PluginSet, plugin: &str) -> bool {
        let is_in_multi_point = self.multi_point.enables(plugin) || !self.multi_point.disables(plugin);
        point.enables(plugin) || (is_in_multi_point && !point.disables(plugin))
    }

    fn filters_with(&self, plugin: &str) -> bool {
        self.runs_at(&self.filter, plugin)
    }
}

fn name_of(plugin: FilterPlugin) -> String {
    format!("{plugin:?}")
}

impl ProfileWire {
    fn profile(&self, name: Str) -> Result<SchedulerProfile, String> {
        let fit: FitArgs = self.args_of("NodeResourcesFit")?;
        let affinity: AffinityArgs = self.args_of("NodeAffinity")?;
        let disabled = FilterPlugin::ALL.into_iter().filter(|&plugin| !self.plugins.filters_with(&name_of(plugin)));
        Ok(SchedulerProfile {
            name,
            disabled_filters: disabled.collect(),
            ignored_resources: fit.ignored_resources.strings(),
            ignored_resource_groups: fit.ignored_resource_groups.strings(),
            added_affinity: affinity.added_affinity.required.as_ref().map(|required| required.selector()),
            default_spread: self.args_of::<SpreadArgs>("PodTopologySpread")?.hard_constraints()?,
        })
    }

    fn args_of<A: Default + serde::de::DeserializeOwned>(&self, plugin: &str) -> Result<A, String> {
        match self.plugin_config.iter().find(|config| &*config.name == plugin) {
            Some(config) if !config.args.is_null() => read(&config.args).map_err(|cause| format!("{plugin}: {cause}")),
            _ => Ok(A::default()),
        }
    }

    /// Each continues a sentence about the profile.
    fn warnings(&self, decoded: &SchedulerProfile) -> Vec<String> {
        let plugins = &self.plugins;
        let mut warnings = Vec::new();
        let is_built_in = |name: &str| {
            FilterPlugin::ALL.into_iter().any(|plugin| name_of(plugin) == name)
                || ALWAYS_SIMULATED.contains(&name)
                || OTHER_BUILT_IN.contains(&name)
        };
        let sets = [&plugins.multi_point, &plugins.pre_filter, &plugins.filter];
        let enabled: BTreeSet<&str> =
            sets.iter().flat_map(|set| set.enabled.iter()).map(|plugin| &*plugin.name).collect();
        for name in enabled.into_iter().filter(|name| !is_built_in(name)) {
            warnings.push(format!("enables the plugin {name}, whose filters Bellows does not simulate"));
        }
        for name in ALWAYS_SIMULATED.into_iter().filter(|name| !plugins.filters_with(name)) {
            warnings.push(format!("disables the filter {name}, which Bellows simulates all the same"));
        }
        for name in NEEDING_PRE_FILTER {
            if plugins.filters_with(name) && !plugins.runs_at(&plugins.pre_filter, name) {
                warnings.push(format!("has {name} at filter and not at preFilter, and Bellows simulates both"));
            }
        }
        if decoded.disables(FilterPlugin::NodeResourcesFit) {
            let kept = "a node's limit of pods, and moves no pod to a node without room for it";
            warnings.push(format!("disables NodeResourcesFit, and Bellows still keeps to {kept}"));
        }
        if decoded.disables(FilterPlugin::TaintToleration) {
            warnings.push("disables TaintToleration, so Bellows' taint keeps no pod off a node that it drains".into());
        }
        if !decoded.default_spread.is_empty() && !decoded.disables(FilterPlugin::PodTopologySpread) {
            warnings.push(
                "has defaultConstraints, and Bellows selects their pods by controllers alone, not by Services".into(),
            );
        }
        warnings
    }
}

impl SpreadArgs {
    /// It refuses what would keep the scheduler from starting.
    fn hard_constraints(&self) -> Result<Vec<SpreadConstraint>, String> {
        if !self.default_constraints.is_empty() && &*self.defaulting_type != "List" {
            return Err("PodTopologySpread: defaultConstraints needs defaultingType: List".into());
        }
        let mut hard = Vec::new();
        for wire in self.default_constraints.iter().filter(|wire| !wire.is_soft()) {
            let constraint = wire.constraint(&Meta::default());
            if constraint.topology_key.is_empty() || constraint.max_skew == 0 || constraint.selector.is_some() {
                let rule = "a topologyKey, a maxSkew above 0 and no labelSelector";
                return Err(format!("PodTopologySpread: each of defaultConstraints needs {rule}"));
            }
            hard.push(constraint);
        }
        Ok(hard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn with_plugins(plugins: Manifest) -> SchedulerConfig {
        SchedulerConfig::decode(&json!({"kind": KIND, "profiles": [{"plugins": plugins}]})).unwrap()
    }

    #[test]
    fn a_filter_runs_if_its_own_point_enables_it_or_multi_point_has_it_and_its_point_does_not_disable_it() {
        let (ports, all) = (json!([{"name": "NodePorts"}]), json!([{"name": "*"}]));
        for (plugins, runs, disabled_count) in [
            (json!({"score": {"disabled": all}}), true, 0),
            (json!({"filter": {"disabled": ports}}), false, 1),
            (json!({"multiPoint": {"disabled": ports}}), false, 1),
            (json!({"multiPoint": {"disabled": ports}, "filter": {"enabled": ports}}), true, 0),
            (json!({"multiPoint": {"enabled": ports}, "filter": {"disabled": ports}}), false, 1),
            (json!({"multiPoint": {"disabled": all, "enabled": ports}}), true, 10),
            (json!({"filter": {"disabled": all, "enabled": ports}}), true, 10),
            (json!({"multiPoint": {"enabled": ports}, "filter": {"disabled": all}}), false, 11),
        ] {
            let profile = with_plugins(plugins.clone()).profiles.0.remove(0);
            let found = (!profile.disables(FilterPlugin::NodePorts), profile.disabled_filters.len());
            assert_eq!(found, (runs, disabled_count), "{plugins}");
        }
    }

    #[test]
    fn what_cannot_be_simulated_is_named() {
        assert_eq!(with_plugins(json!({"multiPoint": {"enabled": [{"name": "ImageLocality"}]}})).warnings, [""; 0]);
        for (plugins, warning) in [
            (json!({"filter": {"enabled": [{"name": "NodeResourceTopologyMatch"}]}}), "NodeResourceTopologyMatch"),
            (json!({"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}}), "disables the filter VolumeBinding"),
            (json!({"preFilter": {"disabled": [{"name": "NodePorts"}]}}), "NodePorts at filter and not at preFilter"),
        ] {
            let warnings = with_plugins(plugins).warnings;
            assert!(warnings.len() == 1 && warnings[0].contains(warning), "{warnings:?}");
        }
    }
}
