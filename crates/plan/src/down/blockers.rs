//! The one source of why a node stays, short of simulating where its pods would go.
//!
//! [`Blockers::of`] yields a node's causes lazily. Planning takes the first, and explanations take all.
//! A drain under way is checked by [`drain_blockers`], the steps of that iterator which protect pods and data.

use super::Cause;
use super::budgets::{BudgetUsage, BudgetedPods, Budgets};
use super::device_claims::claims_reserved_for_others;
use super::drain_rules::{broken_rules, must_evict};
use super::local_volumes::{LocalVolumes, is_ephemeral_volume_on};
use super::recent_changes::{RecentChange, RecentChanges};
use super::remaining::Remaining;
use super::replicas::replica_blockers;
use super::utilization::Utilization;
use crate::Options;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::RuleContext;
use bellows_fit::InFlightBinding;
use bellows_model::{DisruptionReason, InstanceState, Node, ObjectKey, PersistentVolume, Pod, Str};
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

/// The bindings in flight, by the node that each pod is being bound to.
#[derive(Debug, Default)]
pub(crate) struct BindingsByNode(FxHashMap<Str, Vec<InFlightBinding>>);

impl BindingsByNode {
    pub fn new(bindings: impl IntoIterator<Item = InFlightBinding>) -> Self {
        let mut by_node = Self::default();
        for binding in bindings {
            by_node.0.entry(binding.node.clone()).or_default().push(binding);
        }
        by_node
    }

    pub fn to(&self, node: &str) -> &[InFlightBinding] {
        self.0.get(node).map_or(&[], Vec::as_slice)
    }
}

/// What draining one node takes.
#[derive(Debug)]
pub(crate) struct Evictions {
    /// The pods to evict.
    pub pods: Vec<Arc<Pod>>,
    pub budgets: BudgetedPods,
    /// Why some of the node's pods may not be evicted at all, in the order of their codes.
    pub forbidden: Vec<Cause>,
}

impl Evictions {
    fn new<'a>(on_node: impl Iterator<Item = &'a Arc<Pod>>, budgets: &Budgets, rules: RuleContext) -> Self {
        let mut evictions = Self { pods: Vec::new(), budgets: BudgetedPods::default(), forbidden: Vec::new() };
        for pod in on_node {
            for rule in broken_rules(pod, budgets, rules) {
                evictions.forbidden.push(Cause::DrainRule { pod: pod.clone(), rule });
            }
            if must_evict(pod, rules.now) {
                evictions.pods.push(pod.clone());
                if let Err(cause) = evictions.budgets.add(pod, budgets, rules) {
                    evictions.forbidden.push(cause);
                }
            }
        }
        evictions.forbidden.sort_by_key(Cause::code);
        evictions
    }

    /// Whether a drain rule or a budget forbids disrupting this one of the node's pods now.
    pub fn protects(&self, pod: &Pod, budgets: &Budgets) -> bool {
        let is_forbidden = self.forbidden.iter().any(|cause| match cause {
            Cause::DrainRule { pod: other, .. } | Cause::TwoBudgets { pod: other, .. } => other.key == pod.key,
            _ => false,
        });
        let budget = self.budgets.covered.iter().find(|(other, _)| other.key == pod.key);
        is_forbidden || budget.is_some_and(|(_, budget)| budgets.get(*budget).disruptions_allowed == 0)
    }
}

/// What the removals that a plan has accepted so far leave for the next one.
#[derive(Clone, Debug)]
pub(crate) struct OtherRemovals {
    pub remaining: Remaining,
    pub budget_usage: BudgetUsage,
}

impl OtherRemovals {
    /// Before the plan has accepted any removal.
    pub fn none(context: &PlanningContext) -> Self {
        Self { remaining: Remaining::new(context), budget_usage: BudgetUsage::default() }
    }

    pub fn add(&mut self, context: &PlanningContext, existing: &ExistingNode, evictions: &Evictions) {
        self.remaining.remove(context, existing);
        self.budget_usage.add(&evictions.budgets.usage);
    }
}

/// Finds what keeps each node of one [`PlanningContext`], and must be given that same context.
///
/// It caches only what no other removal can change, so a node is cheap to ask about again.
#[derive(Debug)]
pub(crate) struct Blockers {
    pub budgets: Budgets,
    pub bindings: BindingsByNode,
    /// By node.
    reserved_claims: FxHashMap<Str, ObjectKey>,
    recent_changes: RecentChanges,
    /// Indexed by `NodeId`.
    nodes: Vec<CachedFacts>,
}

/// Filled on first use, since most nodes of a large cluster are too busy for their pods to be read one by one.
#[derive(Debug, Default)]
struct CachedFacts {
    utilization: OnceLock<Option<Utilization>>,
    evictions: OnceLock<Box<Evictions>>,
}

impl Blockers {
    pub fn new(context: &PlanningContext, bindings: Vec<InFlightBinding>) -> Self {
        Self {
            budgets: Budgets::new(&context.snapshot, &context.refilling_budgets),
            bindings: BindingsByNode::new(bindings),
            reserved_claims: claims_reserved_for_others(&context.snapshot),
            recent_changes: RecentChanges::new(context),
            nodes: context.existing_nodes.iter().map(|_| CachedFacts::default()).collect(),
        }
    }

    /// Everything that keeps a node once `others` are removed, in the order in which a plan names the first.
    ///
    /// A node that is being drained was admitted by an earlier plan, and its drain validates it afresh. Its
    /// volumes, its utilization, the limits, the drain rules and the budgets are therefore not checked here.
    pub fn of<'a>(
        &'a self,
        context: &'a PlanningContext,
        existing: &'a ExistingNode,
        others: &'a OtherRemovals,
    ) -> impl Iterator<Item = Cause> + 'a {
        let limits = others.remaining.blockers(context, existing);
        let drain_rules = lazily(move || self.evictions(context, existing).forbidden.iter().cloned());
        let budgets = lazily(move || {
            if existing.draining {
                return Vec::new();
            }
            let shortfalls =
                self.budgets.shortfalls(&self.evictions(context, existing).budgets.usage, &others.budget_usage);
            shortfalls.map(Cause::Budget).collect()
        });
        let recent_changes =
            lazily(move || self.recent_changes.on(context, existing, &self.evictions(context, existing).pods));
        self.eligibility(context, existing).chain(limits).chain(drain_rules).chain(budgets).chain(recent_changes)
    }

    /// Those of [`Blockers::of`] that also keep a node which is due for maintenance. The others only make sure that a
    /// removal is worth its evictions.
    pub fn against_replacing<'a>(
        &'a self,
        context: &'a PlanningContext,
        existing: &'a ExistingNode,
        others: &'a OtherRemovals,
    ) -> impl Iterator<Item = Cause> + 'a {
        let group = existing.membership.as_ref().map(|membership| &context.groups[membership.group]);
        let mut goes_only_whole = None;
        if let Some(group) = group.filter(|group| group.is_zero_or_max()) {
            goes_only_whole = Some(Cause::NotReplaceableAlone { group: group.spec.name.clone() });
        }
        self.of(context, existing, others).chain(goes_only_whole).filter(|cause| match cause {
            Cause::Utilization(_) => false,
            Cause::UnreadyScaleDownDisabled => context.options.maintenance.repair.is_none(),
            Cause::RecentChange(change) => matches!(change, RecentChange::AwaitsPods),
            _ => true,
        })
    }

    /// The first steps of [`Blockers::of`]. A node that passes them is a candidate for removal.
    pub fn eligibility<'a>(
        &'a self,
        context: &'a PlanningContext,
        existing: &'a ExistingNode,
    ) -> impl Iterator<Item = Cause> + 'a {
        let name = &existing.node.name;
        let volumes = lazily(move || {
            if existing.draining {
                return Vec::new();
            }
            let is_ephemeral = |volume: &PersistentVolume| is_ephemeral_volume_on(name, volume, &context.snapshot);
            LocalVolumes::on(name, is_ephemeral, context.rules()).blockers
        });
        let utilization = lazily(move || {
            if context.options.consolidation.enabled || context.consolidation.replacement_of(name).is_some() {
                return None;
            }
            let utilization = self.utilization(context, existing)?;
            utilization.is_above_threshold().then(|| Cause::Utilization(utilization.clone()))
        });
        out_of_scope(context, existing)
            .into_iter()
            .chain(binding_blockers(&self.bindings, name))
            .chain(self.reserved_claims.get(name).cloned().map(Cause::ReservedClaim))
            .chain(volumes)
            .chain(utilization)
    }

    /// `None` for a node that runs no workload or is being drained.
    pub fn utilization(&self, context: &PlanningContext, existing: &ExistingNode) -> Option<&Utilization> {
        if existing.draining {
            return None;
        }
        let cached = &self.nodes[existing.id.index()].utilization;
        cached.get_or_init(|| Utilization::of(&existing.node, context.rules_for_node(existing))).as_ref()
    }

    pub fn evictions(&self, context: &PlanningContext, existing: &ExistingNode) -> &Evictions {
        self.nodes[existing.id.index()].evictions.get_or_init(|| {
            let on_node = context.snapshot.pods_on(&existing.node.name);
            let mut evictions = Evictions::new(on_node.iter(), &self.budgets, context.rules_for_node(existing));
            if existing.draining {
                evictions.forbidden.clear();
            }
            Box::new(evictions)
        })
    }
}

/// What stops the drain of `node`: a binding in flight, a reserved resource claim, a bound local volume, a pod that
/// may not be evicted, or a replica that is needed. A budget that is used up is not among them, since the drain
/// waits for it to refill.
pub(super) fn drain_blockers<'a>(
    node: &'a Str,
    volumes: &'a LocalVolumes,
    bindings: &'a BindingsByNode,
    budgets: &'a Budgets,
    rules: RuleContext<'a>,
) -> impl Iterator<Item = Cause> + 'a {
    let drain_rules = lazily(move || {
        // A terminating pod goes in any case, whatever has become of its owner since.
        let not_terminating = rules.snapshot.pods_on(node).iter().filter(|pod| pod.deletion.is_none());
        Evictions::new(not_terminating, budgets, rules).forbidden
    });
    let replicas = lazily(move || replica_blockers(node, |_| false, rules));
    let annotation = rules.snapshot.nodes.get(node).and_then(|node| do_not_disrupt(node, rules.options));
    let reserved_claim = claims_reserved_for_others(rules.snapshot).remove(node).map(Cause::ReservedClaim);
    let bindings = binding_blockers(bindings, node).chain(reserved_claim);
    bindings.chain(volumes.blockers.iter().cloned()).chain(drain_rules).chain(replicas).chain(annotation)
}

/// Upstream does not read Karpenter's annotation, so neither does Bellows in its place.
fn do_not_disrupt(node: &Node, options: &Options) -> Option<Cause> {
    (node.do_not_disrupt && options.replaces_nodes()).then_some(Cause::DoNotDisrupt)
}

fn binding_blockers<'a>(bindings: &'a BindingsByNode, node: &'a str) -> impl Iterator<Item = Cause> + 'a {
    bindings.to(node).iter().cloned().map(Cause::Binding)
}

/// What takes a node out of scale-down, whatever runs on it.
fn out_of_scope(context: &PlanningContext, existing: &ExistingNode) -> Vec<Cause> {
    let options = &context.options.scale_down;
    let mut causes = Vec::new();
    match existing.membership.as_ref().map(|membership| &membership.state) {
        None if existing.may_be_unlisted => {
            causes.push(Cause::Starting("it has just registered, and the cloud lists it in no group so far".into()));
        }
        None => causes.push(Cause::NotInGroup),
        Some(InstanceState::Deleting) => causes.push(Cause::InstanceDeleting),
        Some(InstanceState::Protected(why)) => causes.push(Cause::InstanceProtected(why.clone())),
        Some(_) => {}
    }
    if !options.enabled {
        causes.push(Cause::ScaleDownDisabled);
    }
    if existing.node.scale_down_disabled {
        causes.push(Cause::OptedOut);
    }
    causes.extend(do_not_disrupt(&existing.node, &context.options));
    // A drain under way only pauses while its group is blocked, so its pods keep their claim on free capacity.
    if let Some(membership) = &existing.membership
        && !existing.draining
    {
        let group = &context.groups[membership.group].spec;
        if let Some(why) = &group.no_removal {
            causes.push(Cause::GroupBlocked { group: group.name.clone(), why: why.clone() });
        }
    }
    if let Some(why) = &existing.starting {
        // A node that is given back need not get its drivers first. One that is not ready yet waits, since draining it
        // would count against the health of its group and its zone.
        if !existing.ready || context.given_back_nodes.set_of(existing.id).is_none() {
            causes.push(Cause::Starting(why.clone()));
        }
    } else if !existing.ready && !options.unready_enabled && !is_being_repaired(context, existing) {
        causes.push(Cause::UnreadyScaleDownDisabled);
    }
    causes
}

fn is_being_repaired(context: &PlanningContext, existing: &ExistingNode) -> bool {
    let started = context.consolidation.replacement_of(&existing.node.name);
    started.is_some_and(|started| started.reason == DisruptionReason::Unhealthy)
}

/// Runs `step` only if the iterator gets that far.
pub(super) fn lazily<Causes: IntoIterator<Item = Cause>>(step: impl FnOnce() -> Causes) -> impl Iterator<Item = Cause> {
    std::iter::once_with(step).flatten()
}
