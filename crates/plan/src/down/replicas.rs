//! Keeps a copy of each replicated volume.
//!
//! Such a volume is pinned to several nodes, and is local to none of them. They go one at a time, so that the storage
//! system can replace each copy. The volume is local to the last, which therefore stays.

use super::Cause;
use crate::groups::{RuleContext, is_ready};
use bellows_model::{Str, keys};

/// Why the copies on `node` are needed. `is_removed` names the nodes that go though the snapshot may not show it.
pub(super) fn replica_blockers(node: &Str, is_removed: impl Fn(&Str) -> bool, rules: RuleContext) -> Vec<Cause> {
    let mut causes = Vec::new();
    for volume in rules.volumes.pinned_to(node) {
        let Some(claim) = rules.snapshot.claim_bound_to(volume) else { continue };
        let holders = rules.volumes.pinned_nodes(volume).unwrap_or_default();
        let others: Vec<_> =
            holders.iter().filter(|name| *name != node).filter_map(|name| rules.snapshot.nodes.get(name)).collect();
        // A Node outlives its instance, and shows as ready for a while. Only its taint then says that it is gone.
        let leaving = others
            .iter()
            .find(|other| is_removed(&other.name) || other.deleting || other.has_taint(keys::DELETION_TAINT));
        if let Some(leaving) = leaving {
            causes.push(Cause::VolumeReplica { claim: claim.clone(), leaving: leaving.name.clone() });
        } else if !others.is_empty() && !others.iter().any(|other| is_ready(other, rules.options)) {
            // A copy on a node that is not ready may be lost already.
            causes.push(Cause::NoOtherReadyReplica { claim: claim.clone() });
        }
    }
    causes
}
