//! Caches each group's template, options and price, which take three calls to read and rarely change.

use crate::call_error::{CallResult, optional};
use crate::protocol::Protocol;
use crate::{options, template};
use bellows_model::{GroupOptions, Inventory, Node, NodeGroup, NodeTemplate, Str};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long a change to a template, option or price can go unnoticed.
const TTL: Duration = Duration::from_mins(2);
/// Shorter than `TTL`, because a group at zero may not be able to scale up until its template has been read.
const TTL_AFTER_FAILURE: Duration = Duration::from_secs(20);
/// After this long, an inventory leaves the remaining expired entries to the next one. The sizes that it has read
/// grow stale meanwhile, and on a slow server refreshing every group at once would more than double its length.
const REFRESH_BUDGET: Duration = Duration::from_secs(2);

/// Each field holds the last answer that the server gave for it. A failed call leaves it unchanged.
#[derive(Default)]
struct Details {
    /// `None` until the first read.
    expires: Option<Instant>,
    template: NodeTemplate,
    options: GroupOptions,
    price_per_hour: Option<f64>,
    /// What went wrong in the last read.
    warnings: Vec<String>,
}

pub(crate) struct DetailsCache {
    /// The options that the flags set. Servers expect them in the request.
    defaults: GroupOptions,
    by_group: HashMap<Str, Details>,
}

impl DetailsCache {
    pub fn new(defaults: GroupOptions) -> Self {
        Self { defaults, by_group: HashMap::new() }
    }

    /// Reads the details of every new group, and of the groups that expired first, and adds them to the inventory.
    pub async fn fill_in(
        &mut self,
        protocol: &impl Protocol,
        inventory: &mut Inventory,
        nodes: &[Arc<Node>],
    ) -> CallResult<()> {
        self.by_group.retain(|name, _| inventory.groups.iter().any(|group| group.name == *name));

        let started = Instant::now();
        let mut by_expiry: Vec<&NodeGroup> = inventory.groups.iter().collect();
        by_expiry.sort_by_key(|group| self.by_group.get(&group.name).and_then(|details| details.expires));
        for group in by_expiry {
            let details = self.by_group.entry(group.name.clone()).or_default();
            let must_read = match details.expires {
                None => true,
                Some(expires) => expires <= started && started.elapsed() < REFRESH_BUDGET,
            };
            if must_read {
                details.read(protocol, group, nodes, &self.defaults).await?;
            }
        }

        for group in &mut inventory.groups {
            if let Some(details) = self.by_group.get(&group.name) {
                details.apply(group, &mut inventory.terms.warnings);
            }
        }
        Ok(())
    }
}

impl Details {
    async fn read(
        &mut self,
        protocol: &impl Protocol,
        group: &NodeGroup,
        nodes: &[Arc<Node>],
        defaults: &GroupOptions,
    ) -> CallResult<()> {
        let mut warnings = Vec::new();

        if let Some(Some(node)) = optional(protocol.template(&group.name).await, &mut warnings)? {
            match template::read(node) {
                Ok(template) => self.template = template,
                Err(cause) => {
                    warnings.push(format!("its template is not used: {}", protocol.connection().redact(&cause)));
                }
            }
        }

        if let Some(answer) = optional(protocol.options(&group.name, defaults).await, &mut warnings)? {
            self.options = answer.as_ref().map(|answer| options::overrides(answer, defaults)).unwrap_or_default();
        }

        let node = self.node_to_price(group, nodes);
        if let Some(price) = optional(protocol.hourly_price(&node).await, &mut warnings)?
            && price.is_finite()
            && price > 0.0
        {
            self.price_per_hour = Some(price);
        }

        self.expires = Some(Instant::now() + if warnings.is_empty() { TTL } else { TTL_AFTER_FAILURE });
        self.warnings = warnings;
        Ok(())
    }

    /// The protocols price a node, not a group. A group with no registered node is priced by its template's labels.
    fn node_to_price(&self, group: &NodeGroup, nodes: &[Arc<Node>]) -> Arc<Node> {
        if let Some(name) = group.instances.iter().find_map(|instance| instance.node.as_ref())
            && let Some(member) = nodes.iter().find(|node| node.name == *name)
        {
            return member.clone();
        }
        let labels = self.template.labels.with(group.template.labels.iter().cloned());
        Arc::new(Node { name: format!("{}-template", group.name).into(), labels, ..Node::default() })
    }

    fn apply(&self, group: &mut NodeGroup, warnings: &mut Vec<String>) {
        for warning in &self.warnings {
            warnings.push(format!("group {}: {warning}", group.name));
        }
        // What the group has so far comes from `--nodes`, and wins over the server's template.
        let mut template = self.template.clone();
        template.overlay(&group.template);
        group.template = template;
        group.options = self.options;
        group.price_per_hour = self.price_per_hour;
    }
}
