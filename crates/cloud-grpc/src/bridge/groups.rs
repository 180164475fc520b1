//! Lists a bridge server's groups, with their size limits and the server's resource limits.

use super::{Bridge, GROUP_SERVICE, PROVIDER_SERVICE};
use crate::call_error::{CallResult, optional};
use crate::messages::bridge as wire;
use crate::protocol::unsigned;
use bellows_model::{Inventory, MachineType, NodeGroup, NodeGroupSpec, Origin, ProviderInfo, Str};
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;
use tokio::time::Instant;

/// Limits rarely change, and reading them every time would nearly double the calls of an inventory.
const LIMITS_TTL: Duration = Duration::from_mins(1);

/// The last limits that the server gave. A failed call leaves them unchanged.
#[derive(Default)]
pub(super) struct LimitsCache {
    provider_info: Cached<ProviderInfo>,
    group_sizes: HashMap<Str, Cached<SizeLimits>>,
}

#[derive(Clone, Default)]
struct Cached<T> {
    value: T,
    /// `None` if it has to be read.
    read_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct SizeLimits {
    min: u32,
    max: u32,
}

impl<T> Cached<T> {
    fn fresh(value: T) -> Self {
        Self { value, read_at: Some(Instant::now()) }
    }

    fn is_fresh(&self) -> bool {
        self.read_at.is_some_and(|read_at| read_at.elapsed() < LIMITS_TTL)
    }
}

impl LimitsCache {
    pub fn expire(&mut self) {
        self.provider_info.read_at = None;
        for limits in self.group_sizes.values_mut() {
            limits.read_at = None;
        }
    }
}

impl Bridge {
    pub(super) async fn read_groups(&self, may_write: bool) -> CallResult<Inventory> {
        let mut warnings = Vec::new();
        let mut names = self.group_names(may_write, &mut warnings).await?;
        names.sort();
        self.state().limits.group_sizes.retain(|name, _| names.contains(name));

        let mut inventory = Inventory { groups: Vec::new(), terms: self.provider_info().await? };
        for name in &names {
            inventory.groups.push(self.read_group(name).await?);
        }

        let mut dry_run_groups = HashSet::new();
        for missing in self.settings.groups.iter().filter(|declared| !names.contains(&declared.name)) {
            let warning = format!("--nodes names {}, which the provider does not have", missing.name);
            if !self.settings.autoprovisions {
                warnings.push(format!("{warning}; it creates groups only under --node-autoprovisioning-enabled"));
            } else if may_write {
                warnings.push(warning);
            } else {
                let mut group = NodeGroup {
                    name: missing.name.clone(),
                    min_size: *missing.bounds.start(),
                    max_size: *missing.bounds.end(),
                    ..NodeGroup::default()
                };
                group.template.labels = missing.labels.clone();
                inventory.groups.push(group);
                dry_run_groups.insert(missing.name.clone());
            }
        }
        self.state().dry_run_groups = dry_run_groups;
        inventory.terms.warnings.extend(warnings);
        Ok(inventory)
    }

    async fn provider_info(&self) -> CallResult<ProviderInfo> {
        let cached = self.state().limits.provider_info.clone();
        if cached.is_fresh() {
            return Ok(cached.value);
        }
        let mut info = cached.value;
        info.warnings.clear();
        // These servers answer a deletion only once the instance is gone, and take one call at a time.
        info.max_removals = Some(1);

        let result = self.read::<wire::FoundLimits>(PROVIDER_SERVICE, "GetResourceLimiter", self.query()).await;
        if let Some(answer) = optional(result, &mut info.warnings)? {
            // Some servers add a limit `nodes`. It is their setting for their own VMs, and no limit on the cluster.
            let limits = answer.limits.unwrap_or_default();
            info.cores = Some(allowed_range(&limits, "cpu"));
            info.memory = Some(allowed_range(&limits, "memory"));
        }
        info.warnings.extend(self.narrowed_limit_warnings(&info));

        if self.settings.autoprovisions && self.offers_machine_types {
            let result =
                self.read::<wire::FoundMachineTypes>(PROVIDER_SERVICE, "GetAvailableMachineTypes", self.query()).await;
            if let Some(answer) = optional(result, &mut info.warnings)? {
                let mut names = answer.list.unwrap_or_default().names;
                names.sort();
                info.machine_types =
                    names.into_iter().map(|name| MachineType { name: name.into(), ..MachineType::default() }).collect();
            }
        }
        self.state().limits.provider_info = Cached::fresh(info.clone());
        Ok(info)
    }

    /// A pod's reason names the flag of a limit, so the plan has to say where the figure comes from the server.
    fn narrowed_limit_warnings(&self, info: &ProviderInfo) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(cores) = info.cores.as_ref().filter(|cores| cores.end() < self.settings.cores.end()) {
            warnings.push(format!("the provider lowers the maximum of --cores-total to {}", cores.end()));
        }
        if let Some(memory) = info.memory.as_ref().filter(|memory| memory.end() < self.settings.memory.end()) {
            warnings.push(format!("the provider lowers the maximum of --memory-total to {}Mi", memory.end() >> 20));
        }
        if let Some(cores) = info.cores.as_ref().filter(|cores| cores.start() > self.settings.cores.start()) {
            warnings.push(format!("the provider raises the minimum of --cores-total to {}", cores.start()));
        }
        if let Some(memory) = info.memory.as_ref().filter(|memory| memory.start() > self.settings.memory.start()) {
            warnings.push(format!("the provider raises the minimum of --memory-total to {}Mi", memory.start() >> 20));
        }
        warnings
    }

    async fn read_group(&self, name: &Str) -> CallResult<NodeGroup> {
        let mut group = NodeGroup { name: name.clone(), ..NodeGroup::default() };
        let mut limits = self.state().limits.group_sizes.get(name).cloned().unwrap_or_default();
        if !limits.is_fresh() {
            match self.read_size_limits(name).await {
                Ok(read) => {
                    limits = Cached::fresh(read);
                    self.state().limits.group_sizes.insert(name.clone(), limits.clone());
                }
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => group.read_failure = Some(error.message.into()),
            }
        }
        group.min_size = limits.value.min;
        group.max_size = limits.value.max;

        if let Some(declared) = self.declared_group(name) {
            // The server keeps the limits that it was first given, so those in `--nodes` may be tighter.
            group.min_size = group.min_size.max(*declared.bounds.start());
            group.max_size = group.max_size.min(*declared.bounds.end());
            group.template.labels = declared.labels.clone();
        } else if name.starts_with(NodeGroupSpec::PREFIX) {
            // The name decides, because the server's `Autoprovisioned` call answers true for groups from `--nodes`.
            group.origin = Origin::Autoprovisioned;
            group.template.labels = self.state().created_groups.get(name).cloned().unwrap_or_default();
        }
        Ok(group)
    }

    async fn read_size_limits(&self, group: &str) -> CallResult<SizeLimits> {
        let min: wire::Bound = self.read(GROUP_SERVICE, "MinSize", self.about(group)).await?;
        let max: wire::Bound = self.read(GROUP_SERVICE, "MaxSize", self.about(group)).await?;
        Ok(SizeLimits { min: unsigned(min.size), max: unsigned(max.size) })
    }
}

/// A maximum of zero means that there is none.
fn maximum(limits: &wire::Limits, resource: &str) -> Option<i64> {
    limits.most.get(resource).copied().filter(|&maximum| maximum > 0)
}

fn allowed_range(limits: &wire::Limits, resource: &str) -> RangeInclusive<i64> {
    let minimum = limits.least.get(resource).copied().unwrap_or(0);
    minimum..=maximum(limits, resource).unwrap_or(i64::MAX)
}
