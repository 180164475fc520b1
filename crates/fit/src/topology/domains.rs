use crate::NodeId;
use bellows_model::{Node, NodeConstraints, Str};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) type KeyId = usize;
pub(super) type ScopeId = usize;
/// One value of one topology key.
pub(super) type Domain = u32;

/// Each node's value for one topology key.
#[derive(Debug, Default)]
struct Column {
    key: Str,
    domains: FxHashMap<Str, Domain>,
    by_node: Vec<Option<Domain>>,
}

impl Column {
    fn set(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        let next = self.domains.len() as Domain;
        let value = node.and_then(|node| node.labels.get(&self.key));
        *cell(&mut self.by_node, id) = value.map(|value| *self.domains.entry(value.clone()).or_insert(next));
    }
}

/// Which nodes a spread constraint counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScopeSpec {
    pub key: KeyId,
    pub required_keys: Vec<KeyId>,
    /// Only the parts that the constraint honours.
    pub rules: NodeConstraints,
    pub honors_taints: bool,
}

#[derive(Debug)]
struct Scope {
    spec: ScopeSpec,
    by_node: Vec<Option<Domain>>,
    nodes_per_domain: FxHashMap<Domain, u32>,
}

impl Scope {
    /// Returns whether the node is the first of its domain.
    fn set(&mut self, columns: &[Column], id: NodeId, node: Option<&Arc<Node>>) -> bool {
        let spec = &self.spec;
        let counts = node.is_some_and(|node| {
            spec.required_keys.iter().all(|&key| columns[key].by_node[id.index()].is_some())
                && spec.rules.selects(node)
                && !(spec.honors_taints && spec.rules.untolerated(node).is_some())
        });
        let domain = columns[spec.key].by_node[id.index()].filter(|_| counts);
        if let Some(previous) = std::mem::replace(cell(&mut self.by_node, id), domain) {
            step(&mut self.nodes_per_domain, previous, false);
        }
        domain.is_some_and(|domain| step(&mut self.nodes_per_domain, domain, true) == 0)
    }
}

/// Moves a count by one and returns what it was. A count of zero is not stored.
pub(crate) fn step<K: std::hash::Hash + Eq + Clone>(counts: &mut FxHashMap<K, u32>, key: K, up: bool) -> u32 {
    let count = counts.entry(key.clone()).or_default();
    let before = *count;
    *count = if up { before + 1 } else { before.saturating_sub(1) };
    if *count == 0 {
        counts.remove(&key);
    }
    before
}

fn cell<T>(cells: &mut Vec<Option<T>>, id: NodeId) -> &mut Option<T> {
    if cells.len() <= id.index() {
        cells.resize_with(id.index() + 1, || None);
    }
    &mut cells[id.index()]
}

#[derive(Debug, Default)]
pub(super) struct Domains {
    nodes: Vec<Option<Arc<Node>>>,
    columns: Vec<Column>,
    scopes: Vec<Scope>,
    scope_ids: FxHashMap<ScopeSpec, ScopeId>,
    pub founded: u64,
}

impl Domains {
    pub fn set_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        *cell(&mut self.nodes, id) = node.cloned();
        self.columns.iter_mut().for_each(|column| column.set(id, node));
        self.scopes.iter_mut().for_each(|scope| self.founded += u64::from(scope.set(&self.columns, id, node)));
    }

    pub fn key(&mut self, key: &Str) -> KeyId {
        self.columns.iter().position(|column| column.key == *key).unwrap_or_else(|| {
            let mut column = Column { key: key.clone(), ..Column::default() };
            self.nodes.iter().enumerate().for_each(|(index, node)| column.set(NodeId::at(index), node.as_ref()));
            self.columns.push(column);
            self.columns.len() - 1
        })
    }

    pub fn scope(&mut self, spec: ScopeSpec) -> ScopeId {
        *self.scope_ids.entry(spec).or_insert_with_key(|spec| {
            let mut scope = Scope { spec: spec.clone(), by_node: Vec::new(), nodes_per_domain: FxHashMap::default() };
            for (index, node) in self.nodes.iter().enumerate() {
                scope.set(&self.columns, NodeId::at(index), node.as_ref());
            }
            self.scopes.push(scope);
            self.scopes.len() - 1
        })
    }

    pub fn is_hostname(&self, key: KeyId) -> bool {
        self.columns[key].key == bellows_model::keys::HOSTNAME
    }

    pub fn of_key(&self, key: KeyId, node: NodeId) -> Option<Domain> {
        self.columns[key].by_node[node.index()]
    }

    pub fn of_scope(&self, scope: ScopeId, node: NodeId) -> Option<Domain> {
        self.scopes[scope].by_node[node.index()]
    }

    pub fn count_in(&self, scope: ScopeId) -> usize {
        self.scopes[scope].nodes_per_domain.len()
    }
}
