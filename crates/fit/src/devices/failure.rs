//! Why a pod's claims cannot be allocated on a node, as a value and in words.

use super::Devices;
use super::needs::DeviceNeeds;
use super::selectors::SelectorFault;
use bellows_model::text::count;
use bellows_model::{AttributeRule, DeviceAlternative, DeviceCount, UnschedulableReason};

/// Kubernetes' limit on a claim's `reservedFor`.
pub(super) const MAX_USERS_PER_CLAIM: u32 = 256;

/// Numbers named `claim` and `request` index the pod's claims and their requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFailure {
    /// The counts are of the request's last alternative.
    TooFew {
        claim: u32,
        request: u32,
        matching: u32,
        tainted: u32,
        free: u32,
    },
    /// Each request could be met by itself.
    NoCombination,
    /// The claim is allocated, with devices that the node cannot use.
    AllocatedElsewhere {
        claim: u32,
    },
    TooManyUsers {
        claim: u32,
    },
    /// The claim cannot be allocated on any node. Only a claim that some nodes do not need gets this far.
    Invalid {
        claim: u32,
    },
    /// The search reached its bound.
    GaveUp,
    Selector(SelectorFault),
    /// A request is for all devices, and one of the node's pools is incomplete or invalid.
    UnsettledPool,
    /// A request is for all devices, and they do not meet a constraint.
    ConstraintOnAll,
}

impl DeviceFailure {
    /// Whether the scheduler has an error here, or may have one. One node with an error fails the pod on every node.
    pub fn is_error(self) -> bool {
        matches!(self, Self::Selector(_) | Self::UnsettledPool | Self::ConstraintOnAll)
    }
}

impl Devices {
    /// `the_node` is how the message refers to the node.
    pub(crate) fn describe(
        &self,
        needs: &DeviceNeeds,
        failure: DeviceFailure,
        the_node: &str,
    ) -> (UnschedulableReason, String) {
        let name_of = |claim: u32| needs.claims[claim as usize].key.clone().unwrap_or_default();
        let message = match failure {
            DeviceFailure::AllocatedElsewhere { claim } => {
                let message = format!("resource claim {} holds devices that {the_node} cannot use", name_of(claim));
                return (UnschedulableReason::ClaimInUse, message);
            }
            DeviceFailure::TooManyUsers { claim } => {
                let message = format!("resource claim {} has {MAX_USERS_PER_CLAIM} pods already", name_of(claim));
                return (UnschedulableReason::ClaimInUse, message);
            }
            DeviceFailure::TooFew { claim, request, matching, tainted, free } => {
                let request = &needs.claims[claim as usize].claim.spec.requests[request as usize];
                let wanted: Vec<String> = request.alternatives.iter().map(describe_wanted).collect();
                let has = match (matching, tainted) {
                    (0, _) => "none that matches".into(),
                    (_, 0) if free >= matching => format!("{free}"),
                    (_, 0) => format!("{free} free of {matching}"),
                    _ => format!("{free} free of {matching}, with {tainted} tainted"),
                };
                let of_which = if wanted.len() > 1 { "; of the last," } else { "," };
                format!("needs {}{of_which} {the_node} has {has}", wanted.join(" or "))
            }
            DeviceFailure::NoCombination => match describe_constraints(needs) {
                Some(constraints) => format!("{the_node} has no set of free devices with {constraints}"),
                None => format!("{the_node} has too few free devices for all of the pod's requests at once"),
            },
            DeviceFailure::Invalid { claim } => {
                needs.claims[claim as usize].claim.criteria.clone().err().unwrap_or_default()
            }
            DeviceFailure::GaveUp => {
                format!("there are too many ways to combine the devices of {the_node} to try them all")
            }
            DeviceFailure::Selector(fault) => self.selection.selectors.describe(fault).into(),
            DeviceFailure::UnsettledPool => {
                format!("a request is for all devices, and a pool of {the_node} is incomplete or invalid")
            }
            DeviceFailure::ConstraintOnAll => {
                let constraints = describe_constraints(needs).unwrap_or_default();
                format!("a request is for all devices, and those of {the_node} do not have {constraints}")
            }
        };
        (UnschedulableReason::NoDevice, message)
    }
}

fn describe_wanted(alternative: &DeviceAlternative) -> String {
    let devices = match alternative.count {
        DeviceCount::Exactly(number) => count(number as usize, "device"),
        DeviceCount::All => "all devices".into(),
    };
    let narrowed_by = match (alternative.selectors.is_empty(), alternative.capacity.is_empty()) {
        (true, true) => "",
        (false, true) => " under its selectors",
        (true, false) => " with its capacity",
        (false, false) => " under its selectors and with its capacity",
    };
    format!("{devices} of class {}{narrowed_by}", alternative.class)
}

fn describe_constraints(needs: &DeviceNeeds) -> Option<String> {
    let mut described = Vec::new();
    for constraint in needs.claims.iter().flat_map(|need| &need.claim.spec.constraints) {
        described.push(match constraint.rule {
            AttributeRule::Match => format!("the same {}", constraint.attribute),
            AttributeRule::Distinct => format!("a different {} each", constraint.attribute),
        });
    }
    if described.is_empty() { None } else { Some(described.join(" and ")) }
}
