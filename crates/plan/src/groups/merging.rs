//! Combines a group's declared template with what was learned from its members.

use super::LearnedTemplate;
use super::capabilities::{NodeCapability, disks_of};
use super::device_learning::declares_no_devices;
use bellows_model::{Labels, NodeTemplate, Resources, Str};

impl LearnedTemplate {
    /// The declared template, completed and corrected.
    pub fn merged_with(&self, declared: &NodeTemplate) -> NodeTemplate {
        let learned = &self.learned;
        let mut template = NodeTemplate { allocatable: self.allocatable(declared), ..self.completed(declared) };
        // Learned taints are used only if the provider gives no template, since an operator may have tainted every
        // node for a while.
        if declared.allocatable.is_none() {
            template.taints.extend(learned.taints.iter().filter(|taint| !declared.taints.contains(taint)).cloned());
        }
        // Drivers are declared for their attach limits and topology. One with neither, such as a driver that mounts
        // secrets, is seldom listed, and the pods that use it must still get nodes.
        if let Some(drivers) = &mut template.csi_drivers {
            for seen in learned.drivers() {
                let is_listed = drivers.iter().any(|driver| driver.name == seen.name);
                if !is_listed && seen.attach_limit.is_none() && seen.topology_keys.is_empty() {
                    drivers.push(seen.clone());
                }
            }
        }
        for driver in template.csi_drivers.iter_mut().flatten() {
            let Some(seen) = learned.drivers().iter().find(|seen| seen.name == driver.name) else { continue };
            driver.attach_limit = seen.attach_limit.or(driver.attach_limit);
            for key in &seen.topology_keys {
                if !driver.topology_keys.contains(key) {
                    driver.topology_keys.push(key.clone());
                }
            }
        }
        // A formatted disk is smaller than its nominal size, and a node launched for the nominal size would not help.
        for disks in template.local_volumes.iter_mut().flatten() {
            let class = NodeCapability::LocalVolumes(disks.storage_class.clone());
            let has_seen_all = class.count_in(learned) >= class.count_in(declared);
            if has_seen_all && let Some(largest) = disks_of(learned, &disks.storage_class).map(|seen| seen.size).max() {
                disks.size = disks.size.min(largest);
            }
        }
        for driver in self.device_drivers(declared) {
            driver.copy(learned, &mut template);
        }
        for missing in self.missing() {
            missing.capability.remove_from(&mut template);
        }
        template
    }

    /// The most that the next node could turn out to be: all that was declared or seen, and nothing that members
    /// have shown against it. A driver may have been installed since, a taint lifted or an image repaired.
    pub(super) fn best_case(&self, declared: &NodeTemplate) -> NodeTemplate {
        // A real node has settled how far off a prediction is.
        let predicted_most = declared.max_allocatable.as_ref().filter(|_| !self.has_seen_a_node());
        let allocatable = declared.allocatable.clone().map(|mut allocatable| {
            for amounts in self.learned.allocatable.iter().chain(predicted_most) {
                allocatable.raise_to(amounts);
            }
            allocatable
        });
        let mut best =
            NodeTemplate { allocatable, csi_drivers: declared.csi_drivers.clone(), ..self.completed(declared) };
        if let Some(drivers) = &mut best.csi_drivers {
            for driver in drivers {
                let seen = self.learned.drivers().iter().filter(|seen| seen.name == driver.name);
                driver.topology_keys.extend(seen.flat_map(|seen| seen.topology_keys.iter().cloned()));
            }
        }
        for driver in self.device_drivers(declared).filter(|driver| driver.count_in(declared) == 0) {
            driver.copy(&self.learned, &mut best);
        }
        best
    }

    /// The drivers whose devices have been learned.
    fn device_drivers(&self, declared: &NodeTemplate) -> impl Iterator<Item = NodeCapability> {
        let learned = if declares_no_devices(declared) { &[] } else { self.devices() };
        learned.chunk_by(|a, b| a.driver == b.driver).map(|entries| NodeCapability::Devices(entries[0].driver.clone()))
    }

    /// The declared template, with what it leaves out filled in. Its allocatable is left to the caller.
    fn completed(&self, declared: &NodeTemplate) -> NodeTemplate {
        let learned = &self.learned;
        let variants =
            if declared.label_variants.is_empty() { &learned.label_variants } else { &declared.label_variants };
        // The members may all be of one instance type, and the next need not be.
        let is_constant = |key: &Str| variants.iter().all(|variant| variant.get(key).is_none());
        let learned_labels = learned.labels.iter().filter(|(key, _)| is_constant(key));
        let undeclared = |variant: &Labels| {
            variant.iter().filter(|(key, _)| declared.labels.get(key).is_none()).cloned().collect::<Labels>()
        };
        NodeTemplate {
            devices: declared.devices.clone(),
            allocatable: None,
            max_allocatable: None,
            capacity: merge_amounts(declared.capacity.as_ref(), learned.capacity.as_ref()),
            labels: learned_labels.chain(declared.labels.iter()).cloned().collect(),
            label_variants: variants.iter().map(undeclared).collect(),
            taints: declared.taints.clone(),
            revision: None,
            declared_features: learned.declared_features.clone().or_else(|| declared.declared_features.clone()),
            csi_drivers: declared.csi_drivers.clone().or_else(|| learned.csi_drivers.clone()),
            local_volumes: declared.local_volumes.clone().or_else(|| learned.local_volumes.clone()),
            storage_capacity: declared.storage_capacity.clone().or_else(|| learned.storage_capacity.clone()),
        }
    }

    fn allocatable(&self, declared: &NodeTemplate) -> Option<Resources> {
        let learned = self.learned.allocatable.as_ref();
        let mut merged = merge_amounts(declared.allocatable.as_ref(), learned)?;
        // A node has its huge pages from the start, so a healthy one that shows none has none.
        if let Some(learned) = learned.filter(|_| self.has_seen_a_node()) {
            let promised = declared.allocatable.iter().flat_map(Resources::iter);
            for (name, _) in promised.filter(|(name, _)| name.starts_with("hugepages-")) {
                merged.set(name, learned.get(name));
            }
        }
        Some(merged)
    }
}

/// Learned amounts win over declared ones. Extended resources alone, with no CPU, do not make a size known.
fn merge_amounts(declared: Option<&Resources>, learned: Option<&Resources>) -> Option<Resources> {
    let merged: Resources = declared.into_iter().chain(learned).flat_map(Resources::iter).collect();
    (declared.is_some() || merged.cpu > 0).then_some(merged)
}
