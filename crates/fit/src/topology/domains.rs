//! Which topology domain each node is in, for each key and for each spread constraint.

use super::counter::Purpose;
use crate::NodeId;
use crate::counts::{Direction, adjust_count};
use crate::ids::{KeyId, ScopeId};
use bellows_model::{Node, NodeConstraints, SpreadConstraint, Str, keys};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// One value of one topology key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Domain(u32);

impl Domain {
    /// For a counter that takes each node as a domain, whatever its labels.
    #[inline]
    pub(super) fn of_one_node(node: NodeId) -> Self {
        Self(node.index() as u32)
    }
}

/// Each node's value for one topology key.
#[derive(Debug, Default)]
struct KeyDomains {
    key: Str,
    by_value: FxHashMap<Str, Domain>,
    by_node: Vec<Option<Domain>>,
}

impl KeyDomains {
    fn set(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        let next = Domain(self.by_value.len() as u32);
        let value = node.and_then(|node| node.labels.get(&self.key));
        *cell(&mut self.by_node, id) = value.map(|value| *self.by_value.entry(value.clone()).or_insert(next));
    }
}

/// Which nodes a spread constraint counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScopeSpec {
    key: KeyId,
    /// The scheduler skips a node that lacks any of these: the keys of the pod's own constraints with this purpose.
    required_keys: Vec<KeyId>,
    /// Only the parts that the constraint's `nodeAffinityPolicy` and `nodeTaintsPolicy` honour.
    constraints: NodeConstraints,
    honors_taints: bool,
    purpose: Purpose,
}

impl ScopeSpec {
    pub fn new(
        constraint: &SpreadConstraint,
        node_rules: &NodeConstraints,
        key: KeyId,
        required_keys: Vec<KeyId>,
        purpose: Purpose,
    ) -> Self {
        let mut honoured =
            if constraint.honors_taints { node_rules.only_tolerations() } else { NodeConstraints::default() };
        if constraint.honors_affinity {
            honoured.selector = node_rules.selector.clone();
            honoured.affinity = node_rules.affinity.clone();
        }
        Self { key, required_keys, constraints: honoured, honors_taints: constraint.honors_taints, purpose }
    }

    fn includes(&self, keys: &[KeyDomains], id: NodeId, node: &Node) -> bool {
        self.required_keys.iter().all(|key| keys[key.index()].by_node[id.index()].is_some())
            && self.constraints.selects(node)
            && !(self.honors_taints && self.constraints.untolerated(node).is_some())
    }
}

#[derive(Debug)]
struct Scope {
    spec: ScopeSpec,
    /// `None` for a node that is out of scope.
    by_node: Vec<Option<Domain>>,
    nodes_per_domain: FxHashMap<Domain, u32>,
}

impl Scope {
    /// Returns whether the node is the first of its domain.
    fn set(&mut self, keys: &[KeyDomains], id: NodeId, node: Option<&Arc<Node>>) -> bool {
        let domain = match node {
            Some(node) if self.spec.includes(keys, id, node) => keys[self.spec.key.index()].by_node[id.index()],
            _ => None,
        };
        if let Some(previous) = std::mem::replace(cell(&mut self.by_node, id), domain) {
            adjust_count(&mut self.nodes_per_domain, previous, Direction::Remove);
        }
        let Some(domain) = domain else { return false };
        adjust_count(&mut self.nodes_per_domain, domain, Direction::Add) == 0
    }
}

/// A node's entry in a table, which grows to have one.
fn cell<T>(cells: &mut Vec<Option<T>>, id: NodeId) -> &mut Option<T> {
    if cells.len() <= id.index() {
        cells.resize_with(id.index() + 1, || None);
    }
    &mut cells[id.index()]
}

/// Invariant: every key and every scope has an up-to-date entry for each of `nodes`.
#[derive(Debug, Default)]
pub(super) struct Domains {
    /// Indexed by [`NodeId`]. `None` for a node that has been removed.
    nodes: Vec<Option<Arc<Node>>>,
    /// Indexed by [`KeyId`].
    keys: Vec<KeyDomains>,
    /// Indexed by [`ScopeId`].
    scopes: Vec<Scope>,
    scope_ids: FxHashMap<ScopeSpec, ScopeId>,
    /// How many times a node has given a filter's scope a new domain.
    pub generation: u64,
}

impl Domains {
    pub fn set_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        *cell(&mut self.nodes, id) = node.cloned();
        for key in &mut self.keys {
            key.set(id, node);
        }
        for scope in &mut self.scopes {
            if scope.set(&self.keys, id, node) && scope.spec.purpose == Purpose::Filter {
                self.generation += 1;
            }
        }
    }

    /// The id of a topology key, which is tracked from now on.
    pub fn key(&mut self, key: &Str) -> KeyId {
        if let Some(index) = self.keys.iter().position(|known| known.key == *key) {
            return KeyId::at(index);
        }
        let mut domains = KeyDomains { key: key.clone(), ..KeyDomains::default() };
        for (index, node) in self.nodes.iter().enumerate() {
            domains.set(NodeId::at(index), node.as_ref());
        }
        self.keys.push(domains);
        KeyId::at(self.keys.len() - 1)
    }

    /// The id of a scope, which is tracked from now on.
    pub fn scope(&mut self, spec: ScopeSpec) -> ScopeId {
        *self.scope_ids.entry(spec).or_insert_with_key(|spec| {
            let mut scope = Scope { spec: spec.clone(), by_node: Vec::new(), nodes_per_domain: FxHashMap::default() };
            for (index, node) in self.nodes.iter().enumerate() {
                scope.set(&self.keys, NodeId::at(index), node.as_ref());
            }
            self.scopes.push(scope);
            ScopeId::at(self.scopes.len() - 1)
        })
    }

    pub fn is_hostname(&self, key: KeyId) -> bool {
        self.keys[key.index()].key == keys::HOSTNAME
    }

    #[inline]
    pub fn of_key(&self, key: KeyId, node: NodeId) -> Option<Domain> {
        self.keys[key.index()].by_node[node.index()]
    }

    pub fn of_scope(&self, scope: ScopeId, node: NodeId) -> Option<Domain> {
        self.scopes[scope.index()].by_node[node.index()]
    }

    /// How many domains have a node in the scope.
    pub fn count_in(&self, scope: ScopeId) -> usize {
        self.scopes[scope.index()].nodes_per_domain.len()
    }
}
