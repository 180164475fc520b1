//! Matches a server's instances to Nodes. The server is asked about a single node only where instance ids do not tell.

use crate::call_error::{CallResult, Fault};
use crate::protocol::{ListedInstance, ListedState, Protocol};
use bellows_model::{
    CloudErrorKind, Instance, InstanceState, Labels, Node, NodesByInstance, Str, Timestamp, younger_than,
};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A server may learn of a node a little after it registers, so "in no group" is asked again this often for a new node.
const RECHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How long a node counts as new. It is a little more than the default of `--max-node-provision-time`.
const NEW_NODE_AGE: Duration = Duration::from_mins(20);
/// An inventory stops its lookups after this many have timed out or failed again, so that it ends in good time.
const MAX_WASTED_LOOKUPS: usize = 3;

/// The parts of a Node by which servers find its group. An answer holds until one of them changes.
#[derive(PartialEq)]
struct NodeIdentity {
    uid: Str,
    provider_id: Str,
    annotations: Labels,
}

impl NodeIdentity {
    fn of(node: &Node) -> Self {
        Self { uid: node.uid.clone(), provider_id: node.provider_id.clone(), annotations: node.annotations.clone() }
    }
}

/// The server's answer to `NodeGroupForNode`.
struct Lookup {
    identity: NodeIdentity,
    group: Option<Str>,
    answered: Instant,
}

struct FailedLookup {
    failed: Instant,
    cause: String,
}

/// Every collection is keyed by node name, and holds only nodes that exist.
#[derive(Default)]
pub(crate) struct Membership {
    /// The last answer for each node. It is still used while a later lookup fails.
    lookups: HashMap<Str, Lookup>,
    /// The nodes whose last lookup failed.
    failed_lookups: HashMap<Str, FailedLookup>,
    /// Nodes that an instance id has ever matched. If none does now, the instance is gone, so no lookup is needed.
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

    /// Whether an id names one instance. Some servers give an empty id, or a bare scheme such as `vsphere://`.
    fn is_usable(&self, id: &str) -> bool {
        !id.is_empty() && !id.ends_with("://") && !self.repeated_ids.contains(id)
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
    pub async fn resolve(
        &mut self,
        protocol: &impl Protocol,
        listed: &HashMap<Str, Vec<ListedInstance>>,
        nodes: &[Arc<Node>],
        warnings: &mut Vec<String>,
    ) -> CallResult<HashMap<Str, Members>> {
        let existing: HashSet<&Str> = nodes.iter().map(|node| &node.name).collect();
        self.matched_nodes.retain(|name| existing.contains(name));
        self.lookups.retain(|name, _| existing.contains(name));
        self.failed_lookups.retain(|name, _| existing.contains(name));

        let matcher = IdMatcher::new(listed.values().flatten(), nodes);
        for instance in listed.values().flatten() {
            if let Some(node) = matcher.node_of(instance) {
                self.matched_nodes.insert(node.name.clone());
            }
        }

        let mut unmatched_nodes = Vec::new();
        if listed.values().flatten().any(|instance| matcher.may_have_unmatched_node(instance)) {
            unmatched_nodes.extend(nodes.iter().filter(|node| !self.matched_nodes.contains(&node.name)));
        }
        self.look_up_all(protocol, &unmatched_nodes).await?;
        let lookup_failure = self.lookup_failure(&unmatched_nodes);
        warnings.extend(lookup_failure.clone());

        let mut members = HashMap::new();
        for (group, instances) in listed {
            let mut looked_up = unmatched_nodes.clone();
            looked_up.retain(|node| self.group_of(node) == Some(group));
            let resolved = Members::new(protocol, &matcher, instances, &looked_up, lookup_failure.as_deref());
            members.insert(group.clone(), resolved);
        }
        Ok(members)
    }

    fn group_of(&self, node: &Node) -> Option<&Str> {
        self.lookups.get(&node.name)?.group.as_ref()
    }

    fn has_current_lookup(&self, node: &Node) -> bool {
        let Some(lookup) = self.lookups.get(&node.name) else { return false };
        let may_have_joined_a_group = lookup.group.is_none()
            && younger_than(node.created, NEW_NODE_AGE, Timestamp::now())
            && lookup.answered.elapsed() >= RECHECK_INTERVAL;
        lookup.identity == NodeIdentity::of(node) && !may_have_joined_a_group
    }

    async fn look_up_all(&mut self, protocol: &impl Protocol, nodes: &[&Arc<Node>]) -> CallResult<()> {
        let mut due = nodes.to_vec();
        due.retain(|node| !self.has_current_lookup(node));
        // Nodes that failed go last, the longest ago first, so that none of them keeps another from being looked up.
        due.sort_by_key(|node| self.failed_lookups.get(&node.name).map(|lookup| lookup.failed));

        let mut wasted = 0;
        for node in due {
            let group = match protocol.group_of(node).await {
                Ok(group) => group,
                Err(error) if error.is_outage() => return Err(error),
                // Servers refuse a node that is not theirs, such as one with another cloud's provider id.
                Err(error) if error.fault == Fault::Refused => None,
                Err(error) => {
                    let failure = FailedLookup { failed: Instant::now(), cause: error.message };
                    let has_failed_before = self.failed_lookups.insert(node.name.clone(), failure).is_some();
                    if has_failed_before || error.fault == Fault::TimedOut {
                        wasted += 1;
                    }
                    if wasted == MAX_WASTED_LOOKUPS {
                        break;
                    }
                    continue;
                }
            };
            self.failed_lookups.remove(&node.name);
            let lookup = Lookup { identity: NodeIdentity::of(node), group, answered: Instant::now() };
            self.lookups.insert(node.name.clone(), lookup);
        }
        Ok(())
    }

    /// Describes the first of `nodes` for which the server has never answered, if there is one.
    fn lookup_failure(&self, nodes: &[&Arc<Node>]) -> Option<String> {
        let node = nodes.iter().find(|node| !self.lookups.contains_key(&node.name))?;
        let cause = self.failed_lookups.get(&node.name).map_or("other lookups failed first", |lookup| &lookup.cause);
        Some(format!("the group of node {} is not known: {cause}", node.name))
    }
}

impl Members {
    /// `looked_up` are the nodes that no id matches and that the server says are in this group.
    fn new(
        protocol: &impl Protocol,
        matcher: &IdMatcher,
        listed: &[ListedInstance],
        looked_up: &[&Arc<Node>],
        lookup_failure: Option<&str>,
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
            } else if node.is_some() {
                InstanceState::Alive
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
