use super::Unremovable;
use crate::groups::RuleContext;
use bellows_model::{CPU, MEMORY, Node, PodRole, Resources, UnremovableReason};

/// The share of a node that its pods request, or why that is too much for it to go.
pub(super) fn utilization(node: &Node, rules: RuleContext) -> Result<f64, Unremovable> {
    let (options, own) = (&rules.options.scale_down, rules.overrides);
    let (mut counted, mut available) = (Resources::default(), node.allocatable.clone());
    let Some(tenants) = rules.snapshot.bound_pods.get(&node.name) else { return Ok(0.0) };
    let summary = tenants.summary();
    // Where every workload counts, only the agents need a closer look.
    let mut has_workload = !summary.has_terminating
        && summary.lowest_priority.is_some_and(|lowest| lowest >= rules.options.expendable_priority_cutoff);
    if has_workload {
        counted.add(&summary.requests);
        summary.agents.iter().for_each(|pod| counted.subtract(&pod.shape.requests));
    }
    for pod in if has_workload { &summary.agents[..] } else { tenants } {
        let is_ignored = match pod.shape.role {
            PodRole::Daemon => own.ignore_daemon_utilization.unwrap_or(options.ignore_daemon_utilization),
            PodRole::Mirror => options.ignore_mirror_utilization,
            PodRole::Workload => false,
        };
        if is_ignored {
            available.subtract(&pod.shape.requests);
        } else if !rules.options.is_expendable(pod) && !pod.is_long_terminating(rules.now) {
            counted.add(&pod.shape.requests);
            has_workload |= pod.shape.role == PodRole::Workload;
        }
    }
    if !has_workload {
        return Ok(0.0);
    }
    let share = |name: &str| counted.get(name) as f64 / available.get(name).max(1) as f64;
    let (resource, threshold) = match node.allocatable.gpu() {
        Some((gpu, _)) => (gpu.as_str(), own.gpu_utilization_threshold.unwrap_or(options.gpu_utilization_threshold)),
        None => (
            if share(CPU) >= share(MEMORY) { CPU } else { MEMORY },
            own.utilization_threshold.unwrap_or(options.utilization_threshold),
        ),
    };
    if share(resource) <= threshold {
        return Ok(share(resource));
    }
    let (used, threshold) = (share(resource) * 100.0, threshold * 100.0);
    Err((
        UnremovableReason::Utilization,
        format!("pods request {used:.1}% of its {resource}, above the threshold of {threshold:.0}%"),
    ))
}
