//! Carries out the events that users ask for on Nodes: it sends their notices, and ends the instances that they end.

use super::cache::{Cache, get};
use crate::events::{EVENT_ANNOTATION, Event};
use crate::instances::{Phase, SharedState};
use bellows_model::{SPOT_WARNING_TIME, Timestamp, after};
use kube::ResourceExt;
use std::time::Instant;

pub(super) fn reconcile(cache: &Cache, state: &SharedState) {
    let state = &mut *state.lock();
    for instance in state.instances.values_mut().filter(|instance| instance.is_registered()) {
        let Some(node) = get(&cache.nodes, &instance.name) else { continue };
        let event = node.annotations().get(EVENT_ANNOTATION).and_then(|value| Event::parse(&instance.name, value).ok());
        let warning_time = instance.config.delays.interruption.map_or(SPOT_WARNING_TIME, |delay| delay.0);
        if event != instance.event.map(|(known, _)| known) {
            instance.event = event.map(|event| (event, Instant::now()));
            let now = Timestamp::now();
            let mut notice = event.and_then(|event| event.notice(instance.provider_id(), now));
            if let Some(warning) = notice.as_mut().filter(|_| event == Some(Event::Interrupt)) {
                warning.deadline = Some(after(now, warning_time));
            }
            state.notices.extend(notice);
        }
        let has_ended = match instance.event {
            Some((Event::Kill, _)) => true,
            Some((Event::Interrupt, since)) => since.elapsed() >= warning_time,
            _ => false,
        };
        if has_ended {
            instance.phase = Phase::Terminated(Instant::now());
        }
    }
}
