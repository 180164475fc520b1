//! What the expanders and balancing know of each node group before any pod is placed.

use super::balance::similar_groups;
use super::priorities::group_priorities;
use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_model::{Str, Warning};
use std::hash::BuildHasher;

/// The cost of a group with no priority. The lowest priority that counts is -1, which costs 1.
const NO_PRIORITY_COST: f64 = 2.0;

/// Each list is indexed by node group.
#[derive(Debug)]
pub(super) struct GroupRanking {
    priorities: Vec<Option<i64>>,
    random_ranks: Vec<u64>,
    similar: Vec<Vec<GroupId>>,
}

impl GroupRanking {
    /// Warns of the groups that a configured expander cannot rank.
    pub fn new(context: &PlanningContext, warnings: &mut Vec<Warning>) -> Self {
        let expanders = &context.options.expanders;
        if expanders.contains(&Expander::Price) {
            warnings.extend(missing_prices(context));
        }
        let priorities = if expanders.contains(&Expander::Priority) {
            group_priorities(context, warnings)
        } else {
            vec![None; context.groups.len()]
        };
        // The name comes after the seed too, so that the seed is mixed through the whole of this weak hash.
        let draw = |name: &str| rustc_hash::FxBuildHasher.hash_one((name, context.seed, name));
        let random_ranks = context.groups.iter().map(|group| draw(&group.spec.name)).collect();
        Self { priorities, random_ranks, similar: similar_groups(context) }
    }

    /// The priority expander's view, as a cost: lower is better.
    pub fn priority_cost(&self, group: GroupId) -> f64 {
        self.priorities[group].map_or(NO_PRIORITY_COST, |priority| -(priority as f64))
    }

    /// The random expander's view. It keeps only the top 24 bits, so that two ranks never differ by so little that
    /// they compare as equal costs.
    pub fn random_cost(&self, group: GroupId) -> f64 {
        (self.random_ranks[group] >> 40) as f64
    }

    /// The other groups that `--balance-similar-node-groups` keeps at the same size as this one.
    pub fn similar_groups(&self, group: GroupId) -> &[GroupId] {
        &self.similar[group]
    }
}

fn missing_prices(context: &PlanningContext) -> Option<Warning> {
    let specs = context.groups.iter().map(|group| &group.spec);
    let unpriced: Vec<Str> = specs.filter(|spec| spec.price_per_hour.is_none()).map(|spec| spec.name.clone()).collect();
    if unpriced.is_empty() {
        None
    } else if unpriced.len() == context.groups.len() {
        Some(Warning::NoGroupHasPrice)
    } else {
        Some(Warning::GroupsWithoutPrice(unpriced))
    }
}
