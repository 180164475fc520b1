//! Matches a server's instances to Nodes: by their ids, or by asking about each node where the ids do not tell.

use crate::call_error::CallResult;
use crate::lookups::{MatchedNode, NodeLookups};
use crate::protocol::{ListedInstance, ListedState, Protocol, is_placeholder_id};
use bellows_model::{CloudErrorKind, Instance, InstanceState, Node, NodesByInstance, Str};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Membership {
    lookups: NodeLookups,
    /// The names of the existing nodes that an instance id has ever matched. If none does now, the instance is gone.
    matched_nodes: HashSet<Str>,
}

/// One group's instances.
#[derive(Default)]
pub(crate) struct Members {
    pub instances: Vec<Instance>,
    /// For each instance's id, the Node to send in a request to delete it.
    pub nodes_for_deletion: HashMap<Str, Arc<Node>>,
    /// Instances that count as running though they are listed as being deleted, since the states are not reliable.
    pub listed_as_deleting: HashSet<Str>,
    /// The kind of the first failed instance's error.
    pub launch_failure_kind: Option<CloudErrorKind>,
    /// Set if failed lookups leave it unknown which nodes are members.
    pub lookup_failure: Option<String>,
}

/// Finds instances' Nodes by their ids.
struct IdMatcher<'a> {
    nodes: NodesByInstance<'a>,
    repeated_ids: HashSet<&'a str>,
}

impl<'a> IdMatcher<'a> {
    fn new(instances: impl Iterator<Item = &'a ListedInstance>, nodes: &'a [Arc<Node>]) -> Self {
        let mut seen = HashSet::new();
        let repeated_ids = instances.map(|instance| instance.id.as_str()).filter(|id| !seen.insert(*id)).collect();
        Self { nodes: NodesByInstance::new(nodes.iter()), repeated_ids }
    }

    /// Whether an id names one instance.
    fn is_usable(&self, id: &str) -> bool {
        !is_placeholder_id(id) && !self.repeated_ids.contains(id)
    }

    fn node_of(&self, instance: &ListedInstance) -> Option<&'a Arc<Node>> {
        if !self.is_usable(&instance.id) {
            return None;
        }
        self.nodes.node_of(&Instance { id: instance.id.as_str().into(), ..Instance::default() })
    }

    /// Whether the instance could have a Node that its id does not match.
    fn may_have_unmatched_node(&self, instance: &ListedInstance) -> bool {
        !self.is_usable(&instance.id)
            || (instance.state == ListedState::MayBeRunning && self.node_of(instance).is_none())
    }
}

impl Membership {
    /// The members of each group in `listed`. Only an outage is an error.
    ///
    /// A dry run may print only one plan, so it waits until the server has confirmed every node.
    pub async fn resolve(
        &mut self,
        protocol: &impl Protocol,
        listed: &HashMap<Str, Vec<ListedInstance>>,
        nodes: &[Arc<Node>],
        is_dry_run: bool,
        warnings: &mut Vec<String>,
    ) -> CallResult<HashMap<Str, Members>> {
        let existing: HashSet<&Str> = nodes.iter().map(|node| &node.name).collect();
        self.matched_nodes.retain(|name| existing.contains(name));
        self.lookups.retain(&existing);

        let matcher = IdMatcher::new(listed.values().flatten(), nodes);
        let mut matched = Vec::new();
        for (group, instances) in listed {
            for node in instances.iter().filter_map(|instance| matcher.node_of(instance)) {
                self.matched_nodes.insert(node.name.clone());
                matched.push(MatchedNode { node, group });
            }
        }

        let mut unmatched_nodes = Vec::new();
        if listed.values().flatten().any(|instance| matcher.may_have_unmatched_node(instance)) {
            unmatched_nodes.extend(nodes.iter().filter(|node| !self.matched_nodes.contains(&node.name)));
        }
        self.lookups.find_groups(protocol, &unmatched_nodes).await?;
        self.lookups.confirm(protocol, &matched, is_dry_run).await?;
        let lookup_failure = self.lookups.first_failure(&unmatched_nodes);
        warnings.extend(lookup_failure.clone());

        let mut members = HashMap::new();
        for (group, instances) in listed {
            let mut looked_up = unmatched_nodes.clone();
            looked_up.retain(|node| self.lookups.group_of(node) == Some(group));
            let objection = |node: &Node| self.lookups.objection(node, group);
            let resolved =
                Members::new(protocol, &matcher, instances, &looked_up, lookup_failure.as_deref(), objection);
            members.insert(group.clone(), resolved);
        }
        Ok(members)
    }
}

impl Members {
    /// `looked_up` are the nodes that no id matches and that the server says are in this group.
    /// `objection` says why a node that an id does match must not be removed.
    fn new(
        protocol: &impl Protocol,
        matcher: &IdMatcher,
        listed: &[ListedInstance],
        looked_up: &[&Arc<Node>],
        lookup_failure: Option<&str>,
        objection: impl Fn(&Node) -> Option<String>,
    ) -> Self {
        let connection = protocol.connection();
        let mut members = Self::default();
        let mut running_but_left_out = 0;
        for instance in listed {
            let node = matcher.node_of(instance);
            // If some members match no id, an id with no Node may be one of theirs. Listing both would count it twice.
            if node.is_none() && (!matcher.is_usable(&instance.id) || !looked_up.is_empty()) {
                if instance.state == ListedState::MayBeRunning && instance.error.is_none() {
                    running_but_left_out += 1;
                }
                continue;
            }

            let state = if instance.state == ListedState::Deleting && (node.is_none() || protocol.states_are_reliable())
            {
                InstanceState::Deleting
            } else if let Some(node) = node {
                objection(node)
                    .map_or(InstanceState::Alive, |cause| InstanceState::Protected(connection.redact(&cause).into()))
            } else if let Some(error) = &instance.error {
                members.launch_failure_kind.get_or_insert(error.kind);
                InstanceState::Failed(connection.redact(&error.message).into())
            } else if let Some(cause) = lookup_failure
                && instance.state == ListedState::MayBeRunning
            {
                // The node whose lookup failed may run on it, so it must not be deleted for failing to register.
                InstanceState::Protected(cause.into())
            } else {
                InstanceState::Alive
            };

            // Old servers start ids with the secret. The last part still identifies the Node.
            let id = if connection.contains_secret(&instance.id) {
                Str::from(instance.id.rsplit('/').next().unwrap_or_default())
            } else {
                Str::from(&instance.id)
            };
            if instance.state == ListedState::Deleting && state != InstanceState::Deleting {
                members.listed_as_deleting.insert(id.clone());
            }
            let node_for_deletion = node.cloned().unwrap_or_else(|| placeholder_node(&instance.id));
            members.nodes_for_deletion.insert(id.clone(), node_for_deletion);
            members.instances.push(Instance { id, node: node.map(|node| node.name.clone()), state, zone: None });
        }

        for node in looked_up {
            let id = Str::from(format!("node {}", node.name));
            let mut node_for_deletion = Node::clone(node);
            // A server that matches on an id that several instances share could delete the wrong one.
            if !matcher.is_usable(&node.provider_id) {
                node_for_deletion.provider_id = Str::default();
            }
            members.nodes_for_deletion.insert(id.clone(), Arc::new(node_for_deletion));
            members.instances.push(Instance { id, node: Some(node.name.clone()), ..Instance::default() });
        }

        if running_but_left_out > looked_up.len() {
            members.lookup_failure = lookup_failure.map(String::from);
        }
        members
    }
}

/// How both protocols name an instance that has no Node.
fn placeholder_node(id: &str) -> Arc<Node> {
    let annotations = [("k8s.io/cluster-autoscaler/fake-node-reason", "unregistered")].into_iter().collect();
    Arc::new(Node { name: id.into(), provider_id: id.into(), annotations, ..Node::default() })
}
