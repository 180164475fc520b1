//! Asks a server which group a node is in (`NodeGroupForNode`), and remembers the answers.
//!
//! A node that no instance id matches is looked up to find its group. One that an id does match is looked up too,
//! because a server answers "no group" for a node that the autoscaler must leave alone.

use crate::call_error::{CallResult, Fault};
use crate::protocol::Protocol;
use bellows_model::{Labels, Node, Str, Timestamp, keys, younger_than};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A server may learn of a node a little after it registers, so "in no group" is asked again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How long a node counts as new. It is a little more than the default of `--max-node-provision-time`.
const NEW_NODE_AGE: Duration = Duration::from_mins(20);
/// An unchanged node is confirmed again this often.
const CONFIRMATION_TTL: Duration = Duration::from_mins(10);
/// While that fails or is overdue, the last confirmation permits a removal until it is this old.
const MAX_CONFIRMATION_AGE: Duration = Duration::from_mins(20);
/// After this long, an inventory leaves further confirmations to the next one, so that they do not delay scale-ups.
const CONFIRMATION_BUDGET: Duration = Duration::from_millis(500);
/// A server that is slow but answers is asked this often whatever the budget. With one node confirmed at a time, a
/// node would be drained onto an empty one that is about to go too.
const MIN_CONFIRMATIONS: usize = 5;
/// An inventory stops its lookups after this many have timed out or failed again, so that it ends in good time.
const MAX_WASTED_LOOKUPS: usize = 3;

/// The parts of a Node that a server is sent. An answer is out of date once one of them changes.
#[derive(PartialEq)]
struct NodeIdentity {
    uid: Str,
    provider_id: Str,
    labels: Labels,
    annotations: Labels,
}

impl NodeIdentity {
    fn of(node: &Node) -> Self {
        Self {
            uid: node.uid.clone(),
            provider_id: node.provider_id.clone(),
            labels: node.labels.clone(),
            annotations: node.annotations.clone(),
        }
    }
}

struct Answer {
    identity: NodeIdentity,
    group: Option<Str>,
    answered: Instant,
}

struct Failure {
    failed: Instant,
    cause: String,
}

/// A node, and the group that lists its instance.
pub(crate) struct MatchedNode<'a> {
    pub node: &'a Arc<Node>,
    pub group: &'a Str,
}

/// Both maps are keyed by node name, and hold only nodes that exist.
#[derive(Default)]
pub(crate) struct NodeLookups {
    /// The last answer for each node. It is still used while a later lookup fails.
    answers: HashMap<Str, Answer>,
    /// The nodes whose last lookup failed.
    failures: HashMap<Str, Failure>,
    /// The server lacks the method, so its instance ids are all that there is to go by.
    is_unimplemented: bool,
}

impl NodeLookups {
    pub fn retain(&mut self, existing: &HashSet<&Str>) {
        self.answers.retain(|name, _| existing.contains(name));
        self.failures.retain(|name, _| existing.contains(name));
    }

    pub fn group_of(&self, node: &Node) -> Option<&Str> {
        self.answers.get(&node.name)?.group.as_ref()
    }

    /// Looks up nodes that no instance id matches. Only an outage is an error.
    pub async fn find_groups(&mut self, protocol: &impl Protocol, nodes: &[&Arc<Node>]) -> CallResult<()> {
        let mut due = nodes.to_vec();
        due.retain(|node| !self.has_current_answer(node));
        // Nodes that failed go last, the longest ago first, so that none of them keeps another from being looked up.
        due.sort_by_key(|node| self.last_failure(node));
        self.look_up(protocol, &due, None).await
    }

    /// Looks up nodes that an instance id does match. Only an outage is an error.
    ///
    /// With `must_finish`, every node that has never been looked up is, however long that takes.
    pub async fn confirm(
        &mut self,
        protocol: &impl Protocol,
        matched: &[MatchedNode<'_>],
        must_finish: bool,
    ) -> CallResult<()> {
        if self.is_unimplemented {
            return Ok(());
        }
        let due = matched.iter().filter(|matched| self.is_confirmation_due(matched));
        let mut due: Vec<&Arc<Node>> = due.map(|matched| matched.node).collect();
        // A node that is new or has changed cannot be removed until it is confirmed. Those go first, and among them
        // the drains in progress.
        due.sort_by_cached_key(|node| {
            let last_answer = self.answers.get(&node.name).filter(|answer| answer.identity == NodeIdentity::of(node));
            let last_answer = last_answer.map(|answer| answer.answered);
            (self.last_failure(node), last_answer, !node.has_taint(keys::DELETION_TAINT))
        });
        let has_new_node = due.iter().any(|node| !self.answers.contains_key(&node.name));
        let deadline = if must_finish && has_new_node { None } else { Some(Instant::now() + CONFIRMATION_BUDGET) };
        self.look_up(protocol, &due, deadline).await
    }

    /// Why a node must not be removed, although `group` lists its instance.
    pub fn objection(&self, node: &Node, group: &str) -> Option<String> {
        let is_usable = |answer: &&Answer| {
            answer.identity == NodeIdentity::of(node) && answer.answered.elapsed() < MAX_CONFIRMATION_AGE
        };
        let answer = self.answers.get(&node.name).filter(is_usable);
        match (answer.map(|answer| &answer.group), self.failures.get(&node.name)) {
            (Some(Some(answered)), _) if answered == group => None,
            (Some(Some(other)), _) => Some(format!("the provider lists it in {group} and says that it is in {other}")),
            (Some(None), _) => Some("the provider says that it is in no group, and so is to be left alone".into()),
            (None, _) if self.is_unimplemented => None,
            (None, Some(failure)) => Some(format!("the provider has not confirmed its group: {}", failure.cause)),
            (None, None) => Some("the provider has not confirmed its group yet".into()),
        }
    }

    /// Describes the first of `nodes` for which the server has never answered, if there is one.
    pub fn first_failure(&self, nodes: &[&Arc<Node>]) -> Option<String> {
        let node = nodes.iter().find(|node| !self.answers.contains_key(&node.name))?;
        let cause = self.failures.get(&node.name).map_or("other lookups failed first", |failure| &failure.cause);
        Some(format!("the group of node {} is not known: {cause}", node.name))
    }

    fn last_failure(&self, node: &Node) -> Option<Instant> {
        self.failures.get(&node.name).map(|failure| failure.failed)
    }

    fn has_current_answer(&self, node: &Node) -> bool {
        let Some(answer) = self.answers.get(&node.name) else { return false };
        let may_have_joined_a_group = answer.group.is_none()
            && younger_than(node.created, NEW_NODE_AGE, Timestamp::now())
            && answer.answered.elapsed() >= RECHECK_INTERVAL;
        answer.identity == NodeIdentity::of(node) && !may_have_joined_a_group
    }

    fn is_confirmation_due(&self, MatchedNode { node, group }: &MatchedNode) -> bool {
        if self.last_failure(node).is_some_and(|failed| failed.elapsed() < RECHECK_INTERVAL) {
            return false;
        }
        let Some(answer) = self.answers.get(&node.name) else { return true };
        let lifetime = if answer.group.as_ref() == Some(group) { CONFIRMATION_TTL } else { RECHECK_INTERVAL };
        answer.answered.elapsed() >= lifetime || answer.identity != NodeIdentity::of(node)
    }

    /// After `deadline`, only the first [`MIN_CONFIRMATIONS`] lookups start, and only while none has failed.
    async fn look_up(
        &mut self,
        protocol: &impl Protocol,
        nodes: &[&Arc<Node>],
        deadline: Option<Instant>,
    ) -> CallResult<()> {
        let mut wasted = 0;
        let mut has_failed = false;
        for (asked, node) in nodes.iter().enumerate() {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if wasted == MAX_WASTED_LOOKUPS || (is_late && (has_failed || asked >= MIN_CONFIRMATIONS)) {
                break;
            }
            let result = protocol.group_of(node).await;
            self.is_unimplemented = result.as_ref().is_err_and(|error| error.fault == Fault::Unimplemented);
            let group = match result {
                Ok(group) => group,
                Err(error) if error.is_outage() => return Err(error),
                // Servers refuse a node that is not theirs, such as one with another cloud's provider id.
                Err(error) if error.fault == Fault::Refused => None,
                Err(error) => {
                    has_failed = true;
                    let failure = Failure { failed: Instant::now(), cause: error.message };
                    let has_failed_before = self.failures.insert(node.name.clone(), failure).is_some();
                    if has_failed_before || error.fault == Fault::TimedOut {
                        wasted += 1;
                    }
                    continue;
                }
            };
            self.failures.remove(&node.name);
            let answer = Answer { identity: NodeIdentity::of(node), group, answered: Instant::now() };
            self.answers.insert(node.name.clone(), answer);
        }
        Ok(())
    }
}
