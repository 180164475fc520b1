//! Which nodes are in which group, asking the server about single nodes only where instance ids do not tell.

use crate::link::CallError;
use crate::remote::{Protocol, Reported};
use bellows_model::{Instance, InstanceState, Labels, Node, NodesByInstance, Str, Timestamp, younger_than};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A server may learn of a new node a little after it registers, so "in no group" is asked again this often.
const ASK_AGAIN: Duration = Duration::from_secs(20);
const NEW_NODE: Duration = Duration::from_mins(20);

/// What the server said of a node that looked like this.
struct Answer {
    identity: (Str, Str, Labels),
    group: Option<Str>,
    at: Instant,
}

#[derive(Default)]
pub(crate) struct Membership {
    answers: HashMap<Str, Answer>,
    /// Nodes that an instance id has named. When it no longer does, their machines are gone.
    identified: HashSet<Str>,
    /// By the id under which Bellows knows a machine: how to name it to the server.
    pub handles: HashMap<Str, Arc<Node>>,
    pub deleted: HashSet<Str>,
}

fn identity(node: &Node) -> (Str, Str, Labels) {
    (node.uid.clone(), node.provider_id.clone(), node.annotations.clone())
}

/// How both protocols name a machine that has no Node.
fn stand_in(id: &str) -> Arc<Node> {
    let annotations = [("k8s.io/cluster-autoscaler/fake-node-reason", "unregistered")].into_iter().collect();
    Arc::new(Node { name: id.into(), provider_id: id.into(), annotations, ..Node::default() })
}

impl Membership {
    /// Each group's instances, from what the server reported of it.
    pub async fn resolve(
        &mut self,
        protocol: &impl Protocol,
        reports: &[(Str, Vec<Reported>)],
        nodes: &[Arc<Node>],
    ) -> Result<Vec<Vec<Instance>>, CallError> {
        let mut uses: HashMap<&str, usize> = HashMap::new();
        reports.iter().flat_map(|(_, all)| all).for_each(|it| *uses.entry(&it.id).or_default() += 1);
        let is_useless =
            |id: &str| id.is_empty() || id.ends_with("://") || uses.get(id).is_some_and(|&count| count > 1);
        let finder = NodesByInstance::new(nodes.iter());
        let node_of = |it: &Reported| {
            finder
                .node_of(&Instance { id: it.id.as_str().into(), ..Instance::default() })
                .filter(|_| !is_useless(&it.id))
        };

        let present: HashSet<&Str> = nodes.iter().map(|node| &node.name).collect();
        self.identified.retain(|name| present.contains(name));
        self.answers.retain(|name, _| present.contains(name));
        self.identified
            .extend(reports.iter().flat_map(|(_, all)| all).filter_map(node_of).map(|node| node.name.clone()));
        let is_unexplained = |it: &Reported| node_of(it).is_none() && (is_useless(&it.id) || it.may_be_running);
        let must_ask = reports.iter().flat_map(|(_, all)| all).any(is_unexplained);
        let strangers: Vec<&Arc<Node>> =
            nodes.iter().filter(|node| must_ask && !self.identified.contains(&node.name)).collect();
        for node in &strangers {
            self.ask(protocol, node).await?;
        }

        self.handles.clear();
        let mut resolved = Vec::new();
        for (group, reported) in reports {
            let is_in_group =
                |node: &&&Arc<Node>| self.answers.get(&node.name).is_some_and(|it| it.group.as_ref() == Some(group));
            let by_name: Vec<&&Arc<Node>> = strangers.iter().filter(is_in_group).collect();
            let mut instances = Vec::new();
            for machine in reported {
                let node = node_of(machine);
                // With members that no id names, an id without a node may well be one of theirs.
                if node.is_none() && (is_useless(&machine.id) || !by_name.is_empty()) {
                    continue;
                }
                // Old servers start ids with the secret. The last part still identifies the Node.
                let id: Str = if protocol.link().holds_secret(&machine.id) {
                    machine.id.rsplit('/').next().unwrap_or_default()
                } else {
                    &machine.id
                }
                .into();
                let state = match &machine.failure {
                    _ if machine.is_deleting && (node.is_none() || protocol.states_are_reliable()) => {
                        InstanceState::Deleting
                    }
                    Some(cause) if node.is_none() => InstanceState::Failed(protocol.link().scrub(cause).into()),
                    _ => InstanceState::Alive,
                };
                self.handles.insert(id.clone(), node.cloned().unwrap_or_else(|| stand_in(&machine.id)));
                instances.push(Instance { id, node: node.map(|node| node.name.clone()), state, zone: None });
            }
            for node in by_name {
                let id = Str::from(format!("node {}", node.name));
                let provider_id = if is_useless(&node.provider_id) { Str::default() } else { node.provider_id.clone() };
                self.handles.insert(id.clone(), Arc::new(Node { provider_id, ..Node::clone(node) }));
                instances.push(Instance { id, node: Some(node.name.clone()), ..Instance::default() });
            }
            instances
                .iter_mut()
                .filter(|it| self.deleted.contains(&it.id))
                .for_each(|it| it.state = InstanceState::Deleting);
            resolved.push(instances);
        }
        self.deleted.retain(|id| self.handles.contains_key(id));
        Ok(resolved)
    }

    async fn ask(&mut self, protocol: &impl Protocol, node: &Node) -> Result<(), CallError> {
        let is_new = younger_than(node.created, NEW_NODE, Timestamp::now());
        let still_holds = |it: &Answer| {
            it.identity == identity(node) && (it.group.is_some() || !is_new || it.at.elapsed() < ASK_AGAIN)
        };
        if !self.answers.get(&node.name).is_some_and(still_holds) {
            let group = match protocol.group_of(node).await {
                Err(error) if error.fault != crate::link::Fault::Refused => return Err(error),
                answer => answer.ok().flatten(),
            };
            self.answers.insert(node.name.clone(), Answer { identity: identity(node), group, at: Instant::now() });
        }
        Ok(())
    }
}
