//! Tries one node for pods that a group refuses only because its template is predicted or learned.
//!
//! A group's template is what its next node is sure to be. Its *best case* is the most that the node could be: of the
//! instance type that the pod selects, larger than predicted, or with a driver that earlier nodes lacked. Only a real
//! node can settle the difference, so a group has one such node at a time, and so has each kind of pod. If the nodes
//! do not help, the pod is backed off like any other.

use super::demand::{PodSource, ScaleUpEligibility};
use super::ids::{PodGroupId, TemplateId};
use super::sim_node::{FutureNode, ZoneCertainty};
use super::state::PackingState;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::{
    FailedTrial, Group, GroupId, RuleContext, TemplateNodeBuilder, TemplateNodeInfo, is_within_label_grace,
};
use bellows_model::{Node, NodeTemplate, Timestamp, Warning, after};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// For pods that fit a group's best case and got no trial node there: why not.
pub(super) type WithheldTrials = FxHashMap<(PodGroupId, GroupId), String>;

#[derive(Default)]
pub(super) struct Trials {
    pub withheld: WithheldTrials,
    pub warnings: Vec<Warning>,
}

/// What is uncertain about a group's next node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Uncertainty {
    /// The cloud may pick the instance type with this label variant.
    InstanceType(usize),
    /// The template may be too low. The node is also assumed to have this label variant, if one is given.
    Template(Option<usize>),
}

/// A best case that some pods fit, though they do not fit the template.
struct TrialCandidate {
    template: TemplateId,
    group: GroupId,
    uncertainty: Uncertainty,
    node: Rc<TemplateNodeInfo>,
}

/// The last step of a packing.
pub(super) fn plan_trials(state: &mut PackingState) -> Trials {
    let may_have_trial = |id: &PodGroupId| {
        let pods = state.pod_group(*id);
        // One node would be only a part of an all-or-nothing set.
        pods.source == PodSource::Pending
            && pods.set_id.is_none()
            && !matches!(pods.eligibility, ScaleUpEligibility::ExistingCapacityOnly { .. })
    };
    let pod_groups: Vec<PodGroupId> = state.unplaced_groups().map(|pods| pods.id).filter(may_have_trial).collect();
    if pod_groups.is_empty() {
        return Trials::default();
    }
    // Copies of the pointers, since the builder is in use while the context changes.
    let context = state.context();
    let (snapshot, volumes, options) = (context.snapshot.clone(), context.volumes.clone(), context.options.clone());
    let pools = context.pools.clone();
    let mut planner = TrialPlanner {
        builder: TemplateNodeBuilder::new(RuleContext::new(&snapshot, &volumes, &pools, &options, context.now)),
        groups: GroupId::all(context.groups.len()).map(|id| GroupFacts::of(id, context)).collect(),
        best_cases: FxHashMap::default(),
        trial_nodes: FxHashMap::default(),
        trials: Trials::default(),
    };
    for pods in pod_groups {
        planner.plan_for(state, pods);
    }
    planner.trials
}

/// What is read of a group once, however many pods there are.
struct GroupFacts {
    templates: Vec<TemplateId>,
    /// `None` where it is the template itself.
    best_case: Option<NodeTemplate>,
    newest_member: Option<FailedTrial>,
    /// A new member is still getting its drivers and labels, and may yet take the pods.
    has_settling_member: bool,
}

impl GroupFacts {
    fn of(id: GroupId, context: &PlanningContext) -> Self {
        let group = &context.groups[id];
        let best_case = group.resolved.best_case(&group.spec.template, &context.options);
        let dated = |node: &Node| Some(FailedTrial { node: node.name.clone(), created: node.created? });
        let mut members =
            group.members.iter().map(|node| &context.existing_nodes[context.node_ids[&node.name].index()]);
        Self {
            templates: context.templates_of(id),
            best_case: (best_case != group.resolved.template).then_some(best_case),
            newest_member: group.members.iter().filter_map(|node| dated(node)).max_by_key(|member| member.created),
            has_settling_member: members.any(|existing| is_settling(existing, context)),
        }
    }

    /// The newest member, if it came while the pod was pending, and so has shown what a trial node would.
    fn member_newer_than(&self, pod_created: Option<Timestamp>) -> Option<&FailedTrial> {
        self.newest_member.as_ref().filter(|member| Some(member.created) >= pod_created)
    }
}

fn is_settling(existing: &ExistingNode, context: &PlanningContext) -> bool {
    existing.starting.is_some()
        || (is_within_label_grace(&existing.node, context.rules_for_node(existing))
            && !context.runs_workload(existing.id))
}

struct TrialPlanner<'a> {
    builder: TemplateNodeBuilder<'a>,
    /// Indexed by [`GroupId`].
    groups: Vec<GroupFacts>,
    /// One for each of the group's zones, built when first needed.
    best_cases: FxHashMap<(GroupId, Uncertainty), Vec<Rc<TemplateNodeInfo>>>,
    trial_nodes: FxHashMap<GroupId, FutureNode>,
    trials: Trials,
}

impl TrialPlanner<'_> {
    fn plan_for(&mut self, state: &mut PackingState, pods: PodGroupId) {
        let mut candidates: Vec<TrialCandidate> =
            GroupId::all(self.groups.len()).flat_map(|group| self.candidates(state, pods, group)).collect();
        sort_by_preference(&mut candidates, state);
        let pod_created = state.sim().pod(state.unplaced(pods)[0]).created;

        // A node that is on its way in any of these groups may be the answer, so no other is launched meanwhile.
        let mut awaited = None;
        let mut open = Vec::new();
        for candidate in &candidates {
            let facts = &self.groups[candidate.group];
            if let (Uncertainty::Template(_), Some(member)) =
                (candidate.uncertainty, facts.member_newer_than(pod_created))
            {
                state.context_mut().groups[candidate.group].resolved.memory.failed_trial = Some(member.clone());
            }
            let group = &state.context().groups[candidate.group];
            if facts.has_settling_member {
                awaited.get_or_insert(candidate);
            } else if is_settled_by_members(candidate, group) {
                continue;
            } else if let Some(why) = recent_failure(candidate, state.context()) {
                self.withhold(pods, candidate, state, &why);
            } else if group.upcoming > 0 || group.size() < state.limits().group_size(candidate.group) {
                awaited.get_or_insert(candidate);
            } else if let Some(refusal) = state.refusal(candidate.template) {
                self.withhold(pods, candidate, state, &refusal.message);
            } else {
                open.push(candidate);
            }
        }
        let Some(chosen) = awaited.or(open.first().copied()) else { return };
        if let Some(node) = self.trial_node(chosen, awaited.is_some(), state) {
            state.place_group_on(pods, node.id);
        }
        let why = format!("one new node of group {} is tried first", state.context().groups[chosen.group].spec.name);
        for candidate in open.into_iter().chain([chosen]) {
            self.withhold(pods, candidate, state, &why);
        }
    }

    /// The zones in which the pods fit the group's best case. Empty if they fit its template too.
    fn candidates(&mut self, state: &mut PackingState, pods: PodGroupId, group: GroupId) -> Vec<TrialCandidate> {
        let templates = self.groups[group].templates.clone();
        let pod_group = state.pod_group(pods);
        let context = state.context_mut();
        let can_add_one_node = !context.groups[group].is_proposed() && !context.groups[group].is_zero_or_max();
        if !can_add_one_node || templates.iter().any(|&template| pod_group.fits_template[template]) {
            return Vec::new();
        }
        let pod = pod_group.pods[0];
        // In any zone, so that one choice serves for them all.
        let suiting_variant = templates.iter().find_map(|&template| {
            let spec = &context.template_nodes[template].node_spec;
            spec.not_selected_by(&pod_group.shape.node_rules)?;
            spec.label_variants
                .iter()
                .position(|variant| pod_group.shape.node_rules.selects(&spec.with_variant(variant)))
        });
        let facts = &self.groups[group];
        // A member that is older than the pod is neither a memory nor a trial: it shows what the group is now.
        let is_template_uncertain = facts.best_case.is_some()
            && (context.groups[group].members.is_empty()
                || facts.member_newer_than(context.sim.pod(pod).created).is_some());
        let uncertainties = suiting_variant.map(Uncertainty::InstanceType).into_iter();
        for uncertainty in uncertainties.chain(is_template_uncertain.then_some(Uncertainty::Template(suiting_variant)))
        {
            let mut candidates = Vec::new();
            for (&template, node) in templates.iter().zip(self.best_case_nodes(group, uncertainty, context)) {
                let before = context.sim.checkpoint();
                let id = node.build(&mut context.sim);
                if context.sim.check(pod, id).is_ok() {
                    candidates.push(TrialCandidate { template, group, uncertainty, node: node.clone() });
                }
                context.sim.rollback(before);
            }
            if !candidates.is_empty() {
                return candidates;
            }
        }
        Vec::new()
    }

    fn best_case_nodes(
        &mut self,
        id: GroupId,
        uncertainty: Uncertainty,
        context: &mut PlanningContext,
    ) -> &[Rc<TemplateNodeInfo>] {
        self.best_cases.entry((id, uncertainty)).or_insert_with(|| {
            let group = &context.groups[id];
            let (best_case, variant) = match uncertainty {
                Uncertainty::Template(variant) => (self.groups[id].best_case.as_ref(), variant),
                Uncertainty::InstanceType(variant) => (None, Some(variant)),
            };
            let mut template = best_case.unwrap_or(&group.resolved.template).clone();
            if let Some(variant) = variant {
                template.label_variants = vec![template.label_variants[variant].clone()];
            }
            self.builder.in_each_zone(id, group, &template, &mut context.sim).into_iter().map(Rc::new).collect()
        })
    }

    /// The group's one trial node, which is planned unless a node `is_awaited`. An upcoming node then stands for it.
    /// `None` if the awaited node has registered, or is one that this plan adds for other pods.
    fn trial_node(
        &mut self,
        candidate: &TrialCandidate,
        is_awaited: bool,
        state: &mut PackingState,
    ) -> Option<FutureNode> {
        if let Some(node) = self.trial_nodes.get(&candidate.group) {
            return Some(*node);
        }
        let group = &state.context().groups[candidate.group];
        if is_awaited && (group.upcoming == 0 || is_settled_by_members(candidate, group)) {
            return None;
        }
        self.trials.warnings.push(Warning::TrialNode {
            group: group.spec.name.clone(),
            doubt: describe(candidate.uncertainty, group).into(),
        });
        let zone = if group.spans_zones() { ZoneCertainty::Speculative } else { ZoneCertainty::Certain };
        let id = candidate.node.build(&mut state.context_mut().sim);
        let node = FutureNode { id, template: candidate.template, zone, launch: None };
        state.add_trial_node(node, is_awaited);
        self.trial_nodes.insert(candidate.group, node);
        Some(node)
    }

    fn withhold(&mut self, pods: PodGroupId, candidate: &TrialCandidate, state: &PackingState, why: &str) {
        let uncertainty = describe(candidate.uncertainty, &state.context().groups[candidate.group]);
        self.trials.withheld.insert((pods, candidate.group), format!("{uncertainty}, but {why}"));
    }
}

/// The highest priority first, then the lowest price, then the smallest node.
fn sort_by_preference(candidates: &mut [TrialCandidate], state: &PackingState) {
    let context = state.context();
    let priority = |candidate: &TrialCandidate| state.problem().ranking.priority_cost(candidate.group);
    let price = |candidate: &TrialCandidate| context.groups[candidate.group].ranking_price.unwrap_or(f64::INFINITY);
    let rest = |candidate: &TrialCandidate| {
        (context.template_nodes[candidate.template].size.memory, state.limits().nodes_in_zone(candidate.template))
    };
    candidates.sort_by(|a, b| {
        priority(a).total_cmp(&priority(b)).then(price(a).total_cmp(&price(b))).then(rest(a).cmp(&rest(b)))
    });
}

/// The cloud picks each node's instance type anew, so no node settles that.
fn is_settled_by_members(candidate: &TrialCandidate, group: &Group) -> bool {
    matches!(candidate.uncertainty, Uncertainty::Template(_)) && !group.members.is_empty()
}

/// Why the template is not tried again just yet.
fn recent_failure(candidate: &TrialCandidate, context: &PlanningContext) -> Option<String> {
    let Uncertainty::Template(_) = candidate.uncertainty else { return None };
    let trial = context.groups[candidate.group].resolved.memory.failed_trial.as_ref()?;
    let until = after(trial.created, context.options.undelivered_retry);
    (context.now < until)
        .then(|| format!("node {} did not, so none is tried until {}", trial.node, until.strftime("%FT%TZ")))
}

fn describe(uncertainty: Uncertainty, group: &Group) -> &'static str {
    match uncertainty {
        Uncertainty::InstanceType(_) => "some of its instance types suit the pod",
        Uncertainty::Template(_) if group.resolved.memory.has_seen_a_node() => {
            "a new node may suit the pod better than earlier ones"
        }
        Uncertainty::Template(_) => "a real node may suit the pod better than predicted",
    }
}
