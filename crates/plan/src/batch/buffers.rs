//! Which pods a CapacityBuffer keeps room for, and how many: by its spec, or by the status that another controller wrote.

use super::BatchOptions;
use super::quotas::{QuotaCut, Quotas, pods_within};
use super::scalable::Workloads;
use super::simulated_pods::{MAX_PODS_PER_OBJECT, PodRun, admitted_pod, find_template};
use bellows_model::{BufferStatus, CapacityBuffer, Kind, SimulatedOwner, Snapshot, Str};
use std::sync::Arc;

pub(super) const READY_FOR_PROVISIONING: &str = "ReadyForProvisioning";

/// A buffer whose strategy is active capacity.
#[derive(Debug)]
pub(crate) struct Buffer {
    pub object: Arc<CapacityBuffer>,
    pub owner: SimulatedOwner,
    pub pods: Result<PodRun, BufferError>,
    /// What Bellows makes of its spec. `None` where that is left to another controller.
    pub(super) resolved: Option<Resolved>,
    /// Whether Bellows keeps room for it.
    pub is_injected: bool,
}

#[derive(Debug)]
pub(crate) struct BufferError {
    /// That of its `Provisioning` condition.
    pub(super) reason: &'static str,
    pub message: String,
}

impl BufferError {
    fn not_ready(message: impl Into<String>) -> Self {
        Self { reason: "NotReadyForProvisioning", message: message.into() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Resolved {
    pub status: BufferStatus,
    pub quota_cut: Option<QuotaCut>,
}

impl Buffer {
    pub fn pods_to_inject(&self) -> Option<&PodRun> {
        match &self.pods {
            Ok(run) if self.is_injected && run.count > 0 => Some(run),
            _ => None,
        }
    }

    /// A clause that says what makes it smaller than its spec asks, if anything does.
    pub fn why_smaller(&self) -> Option<String> {
        if let Some(cut) = self.resolved.as_ref().and_then(|resolved| resolved.quota_cut.as_ref()) {
            return Some(cut.to_string());
        }
        if self.pods.as_ref().is_ok_and(|run| run.count == MAX_PODS_PER_OBJECT) {
            return Some(format!("Bellows simulates at most {MAX_PODS_PER_OBJECT} pods of one buffer"));
        }
        None
    }
}

impl BatchOptions {
    /// `None` for a buffer that Bellows keeps room for.
    pub fn why_not_injected(&self, buffer: &CapacityBuffer) -> Option<String> {
        if !self.injects_buffers {
            return Some("--capacity-buffer-pod-injection-enabled is false".into());
        }
        self.foreign_strategy(buffer).map(|strategy| format!("its strategy {strategy} is another autoscaler's"))
    }

    fn foreign_strategy<'a>(&self, buffer: &'a CapacityBuffer) -> Option<&'a Str> {
        let strategy = match &buffer.status.strategy {
            Some(strategy) if !self.controls_buffers => Some(strategy),
            _ => buffer.strategy.as_ref(),
        };
        strategy.filter(|name| *name != CapacityBuffer::ACTIVE_CAPACITY)
    }
}

pub(super) fn read(snapshot: &Snapshot, options: &BatchOptions) -> Vec<Buffer> {
    let mut objects: Vec<_> = snapshot.capacity_buffers.values().collect();
    objects.retain(|object| options.foreign_strategy(object).is_none());
    if objects.is_empty() || options.ignores(Kind::CapacityBuffer) {
        return Vec::new();
    }
    objects.sort_by_key(|object| object.created);
    let workloads = Workloads::new(snapshot, objects.iter().filter(|object| object.scalable.is_some()).copied());
    let mut quotas = Quotas::new(snapshot);

    let mut buffers = Vec::new();
    for object in objects {
        let owner = SimulatedOwner { kind: Kind::CapacityBuffer, key: object.key.clone() };
        let mut resolved = None;
        let pods = if options.controls_buffers {
            let resolved = resolved.insert(Resolved::default());
            resolved.status.strategy = Some(CapacityBuffer::ACTIVE_CAPACITY.into());
            by_spec(object, &owner, snapshot, &workloads, &mut quotas, resolved).map_err(BufferError::not_ready)
        } else {
            by_status(object, &owner, snapshot)
        };
        buffers.push(Buffer { object: object.clone(), owner, pods, resolved, is_injected: options.injects_buffers });
    }
    buffers
}

/// Fills in `resolved` if it succeeds.
fn by_spec(
    buffer: &CapacityBuffer,
    owner: &SimulatedOwner,
    snapshot: &Snapshot,
    workloads: &Workloads,
    quotas: &mut Quotas,
    resolved: &mut Resolved,
) -> Result<PodRun, String> {
    let mut template = None;
    let mut by_percentage = None;
    let pod = match (&buffer.template, &buffer.scalable) {
        (Some(name), None) => admitted_pod(template.insert(find_template(snapshot, &buffer.key, name)?), snapshot),
        (None, Some(reference)) => {
            let workload = workloads.find(&buffer.key.namespace, reference)?;
            let share = |percentage: u32| (u64::from(workload.replicas) * u64::from(percentage)).div_ceil(100);
            by_percentage = buffer.percentage.map(share);
            workload.pod
        }
        _ => return Err("it needs exactly one of podTemplateRef and scalableRef".into()),
    };

    let asked = buffer.replicas.map(u64::from).max(by_percentage);
    let Some(count) = asked.into_iter().chain(pods_within(&buffer.limits, &pod.shape.requests)).min() else {
        return Err(
            "it needs replicas, a percentage of a scalableRef, or a limit on something that its pods request".into()
        );
    };
    let mut count = count.min(MAX_PODS_PER_OBJECT.into()) as u32;
    resolved.quota_cut = quotas.take(&pod, count, snapshot);
    if let Some(cut) = &resolved.quota_cut {
        count = cut.allowed;
    }
    resolved.status.replicas = Some(count);
    resolved.status.template = buffer.template.clone();
    resolved.status.template_generation = template.and_then(|template| template.generation);
    Ok(PodRun::new(owner, buffer.created, &pod, count))
}

fn by_status(buffer: &CapacityBuffer, owner: &SimulatedOwner, snapshot: &Snapshot) -> Result<PodRun, BufferError> {
    let ready = buffer.conditions.iter().find(|condition| condition.name == READY_FOR_PROVISIONING);
    if let Some(ready) = ready.filter(|ready| !ready.is_true()) {
        return Err(BufferError::not_ready(format!("its controller says that it is not ready: {}", ready.message)));
    }
    let (Some(name), Some(replicas)) = (&buffer.status.template, buffer.status.replicas) else {
        return Err(BufferError::not_ready(
            "no controller has filled in its status, and --capacity-buffer-controller-enabled is false",
        ));
    };
    let template = find_template(snapshot, &buffer.key, name)
        .map_err(|message| BufferError { reason: "FailedToGetPodTemplate", message })?;
    Ok(PodRun::new(owner, buffer.created, &admitted_pod(template, snapshot), replicas.min(MAX_PODS_PER_OBJECT)))
}
