//! Builds an inventory with as few calls as it can, since all the clusters of an account share one rate limit.
//!
//! All groups are listed every `LISTING_INTERVAL`. In between, only those that are changing are read again, by name.

use crate::Aws;
use crate::clients::{AwsError, Fault};
use crate::discovery::Listing;
use crate::group::DescribedGroup;
use bellows_model::{Inventory, NodeGroup};
use futures::StreamExt;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

const LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// How long no group is read after AWS has throttled a read and its retries. It doubles up to `LISTING_INTERVAL`.
const FIRST_THROTTLE_PAUSE: Duration = Duration::from_secs(5);
/// How many groups' details are read at once.
const CONCURRENT_GROUPS: usize = 8;
/// The time that one inventory may spend on details. It keeps slow lookups for some groups from taking the whole
/// inventory past its deadline of two minutes.
const DETAILS_BUDGET: Duration = Duration::from_secs(30);

/// What one inventory leaves for the next.
#[derive(Default)]
pub(crate) struct InventoryCache {
    groups: BTreeMap<String, DescribedGroup>,
    /// When the last listing of all groups began. `None` if any read since then has missed some.
    listed_at: Option<Instant>,
    /// By zone name. Entries are never removed, since a zone keeps its id.
    zone_ids: BTreeMap<String, String>,
    throttling: Option<Throttling>,
}

struct Throttling {
    error: AwsError,
    since: Instant,
    pause: Duration,
}

impl Aws {
    /// Makes the next inventory list all groups.
    pub(crate) async fn expire_listing(&self) {
        self.inventory_cache.lock().await.listed_at = None;
    }

    pub(crate) async fn take_inventory(&self) -> Result<Inventory, AwsError> {
        let cache = &mut *self.inventory_cache.lock().await;
        if let Some(throttling) = &cache.throttling
            && throttling.since.elapsed() < throttling.pause
        {
            return Err(throttling.error.clone());
        }

        let started = Instant::now();
        let lists_all = cache.listed_at.is_none_or(|at| at.elapsed() >= LISTING_INTERVAL);
        // These are counted before the read, so that a write that ends during it causes another.
        let change_counts = self.change_counts();
        let change_count = |name: &str| change_counts.get(name).copied().unwrap_or(0);
        let is_due = |name: &str, last: &DescribedGroup| {
            lists_all || last.is_changing || last.change_count != change_count(name)
        };
        let due: Vec<String> =
            cache.groups.iter().filter(|(name, last)| is_due(name, last)).map(|(name, _)| name.clone()).collect();
        let listing = if lists_all {
            self.settings.discovery.list(&self.clients).await
        } else {
            Listing::default().with_named(&self.clients, &due).await
        };
        cache.note_throttling(listing.as_ref().map_or_else(Some, |listing| listing.failure.as_ref()));
        let listing = listing?;
        self.follow_up_withdrawals(&listing).await;

        for (name, described) in self.describe_groups(&listing, &mut cache.zone_ids).await {
            let change_count = change_count(&name);
            cache.groups.insert(name, DescribedGroup { change_count, ..described });
        }
        let failure = listing.failure.as_ref().map(AwsError::to_string);
        for name in due.iter().filter(|name| !listing.groups.contains_key(*name)) {
            // After a partial listing, a group that is missing from it may well exist.
            if let Some((last, cause)) = cache.groups.remove(name).zip(failure.as_deref()) {
                cache.groups.insert(name.clone(), last.unread(cause));
            }
        }
        if failure.is_some() {
            cache.listed_at = None;
        } else if lists_all {
            cache.listed_at = Some(started);
        }
        Ok(self.assemble(&cache.groups, failure.as_deref()))
    }

    async fn describe_groups(
        &self,
        listing: &Listing,
        zone_ids: &mut BTreeMap<String, String>,
    ) -> Vec<(String, DescribedGroup)> {
        let deadline = Instant::now() + DETAILS_BUDGET;
        // Instances give the ids of their own zones, which helps where DescribeAvailabilityZones is denied.
        for instance in listing.groups.values().flat_map(|group| group.instances()) {
            if let Some((zone, id)) = instance.availability_zone().zip(instance.availability_zone_id()) {
                zone_ids.insert(zone.into(), id.into());
            }
        }
        zone_ids.extend(self.catalog.zone_ids().await);
        let mut reads = Vec::new();
        for (name, group) in &listing.groups {
            reads.push(Box::pin(self.describe_group(name, group, zone_ids, deadline)));
        }
        let described: Vec<DescribedGroup> = futures::stream::iter(reads).buffered(CONCURRENT_GROUPS).collect().await;
        listing.groups.keys().cloned().zip(described).collect()
    }

    fn assemble(&self, groups: &BTreeMap<String, DescribedGroup>, failure: Option<&str>) -> Inventory {
        let mut inventory = Inventory::default();
        for (name, described) in groups {
            let warnings = described.warnings.iter().map(|warning| format!("group {name}: {warning}"));
            inventory.terms.warnings.extend(warnings);
            inventory.groups.push(described.group.clone());
        }
        match failure {
            Some(cause) => {
                inventory.terms.warnings.push(format!("some groups could not be listed, and are left alone: {cause}"));
            }
            None => self.add_missing_groups(&mut inventory, groups),
        }
        inventory.terms.warnings.extend(rebalancing_warning(groups));
        inventory
    }

    /// A group that `--nodes` names and AWS lacks is listed too, so that plans can say why it is not scaled up.
    fn add_missing_groups(&self, inventory: &mut Inventory, found: &BTreeMap<String, DescribedGroup>) {
        let region = &self.clients.region;
        for name in self.settings.discovery.named.keys().filter(|name| !found.contains_key(*name)) {
            let cause = format!("--nodes names {name}, but AWS has no such Auto Scaling group in {region}");
            let no_growth = Some(cause.as_str().into());
            inventory.groups.push(NodeGroup { name: name.into(), no_growth, ..NodeGroup::default() });
            inventory.terms.warnings.push(cause);
        }
        if found.is_empty() {
            inventory.terms.warnings.push(format!("no Auto Scaling group in {region} matches the flags"));
        }
    }
}

impl InventoryCache {
    fn note_throttling(&mut self, failure: Option<&AwsError>) {
        let pause = self.throttling.as_ref().map_or(FIRST_THROTTLE_PAUSE, |last| last.pause * 2);
        self.throttling = failure.filter(|error| error.fault == Fault::Busy).map(|error| Throttling {
            error: error.clone(),
            since: Instant::now(),
            pause: pause.min(LISTING_INTERVAL),
        });
    }
}

fn rebalancing_warning(groups: &BTreeMap<String, DescribedGroup>) -> Option<String> {
    let rebalancing = groups.iter().filter(|(_, described)| described.rebalances_undrained);
    let names: Vec<&str> = rebalancing.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "AZRebalance is on in {}: AWS may terminate instances there, undrained, to even out zones, \
         and Bellows cannot choose a new node's zone until that process is suspended",
        names.join(", ")
    ))
}
