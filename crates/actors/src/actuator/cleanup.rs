//! Clears away machines that will never be nodes.

use super::CloudActuator;
use super::account::Fate;
use super::ledger::Leftovers;
use crate::happening::Happening;
use actix::prelude::*;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cluster::live::{ClusterApi, ListScope};
use bellows_model::{Instance, Kind, NodesByInstance, Object, PodRole, Str};
use std::sync::Arc;

impl CloudActuator {
    pub(super) fn clean_up(&mut self, ctx: &mut Context<Self>) {
        let Some(api) = self.api.clone() else { return };
        for Leftovers { group, machines, unfilled } in self.ledger.take_leftovers((self.env.clock)()) {
            if unfilled > 0 {
                tracing::info!(?group, count = unfilled, "withdrawing a request that was not filled");
                let call =
                    async move |provider: Arc<dyn CloudProvider>, group: Str| provider.withdraw(&group, unfilled).await;
                let report = |this: &mut Self, group: &Str, outcome: &Result<(), CloudError>| {
                    if let Err(error) = outcome {
                        this.links
                            .reporter
                            .do_send(Happening::WithdrawalFailed { group: group.clone(), cause: error.to_string() });
                    }
                };
                ctx.spawn(self.change(group.clone(), call, report).map(|outcome, _, _| log_failure(outcome)));
            }
            let instances = self.ledger.group(&group).into_iter().flat_map(|group| &group.instances);
            let doomed = instances.filter_map(|it| Some((it.clone(), machines.iter().find(|(id, _)| *id == it.id)?.1)));
            let confirmed = confirm_unregistered(api.clone(), doomed.collect());
            ctx.spawn(confirmed.into_actor(self).map(move |confirmed, this, ctx| match confirmed {
                Ok(ids) => {
                    for id in ids.into_iter().filter(|_| this.api.is_some()).collect::<Vec<_>>() {
                        tracing::info!(?group, machine = ?id, "deleting a machine that never became a node");
                        ctx.spawn(this.delete_instance(group.clone(), id.clone()).map(|outcome, this, _| {
                            this.links.reporter.do_send(Happening::UnregisteredDeleted {
                                machine: id,
                                failure: outcome.as_ref().err().map(ToString::to_string),
                            });
                            log_failure(outcome);
                        }));
                    }
                }
                Err(cause) => tracing::warn!(?group, ?cause, "leaving machines that never became nodes"),
            }));
        }
    }

    pub(super) fn delete_group(&mut self, group: Str, ctx: &mut Context<Self>) {
        if self.ledger.retire(&group, (self.env.clock)()) {
            tracing::info!(?group, "deleting an empty group that Bellows created");
            let call = async move |provider: Arc<dyn CloudProvider>, group: Str| provider.delete_group(&group).await;
            let report = |this: &mut Self, _: &Str, outcome: &Result<(), CloudError>| {
                outcome.iter().for_each(|()| this.links.reporter.do_send(Happening::GroupDeleted))
            };
            ctx.spawn(self.change(group, call, report).map(|outcome, _, _| log_failure(outcome)));
            self.publish();
        }
    }

    pub(super) fn delete_instance(&mut self, group: Str, id: Str) -> ResponseActFuture<Self, Result<(), CloudError>> {
        let instance = id.clone();
        let call = async move |provider: Arc<dyn CloudProvider>, group: Str| provider.delete(&group, &instance).await;
        self.change(group, call, move |this, group, outcome| {
            if !matches!(outcome, Err(CloudError::Refused(_))) {
                this.ledger.record_deletion(group, &id, (this.env.clock)());
            }
        })
    }
}

fn log_failure(outcome: Result<(), CloudError>) {
    if let Err(error) = outcome {
        tracing::warn!(cause = ?error.to_string(), "the cloud did not clear away what is left over");
    }
}

/// These machines are deleted without a drain, so the API server itself has to say that they have no Node.
async fn confirm_unregistered(api: Arc<dyn ClusterApi>, doomed: Vec<(Instance, Fate)>) -> Result<Vec<Str>, String> {
    if doomed.is_empty() {
        return Ok(Vec::new());
    }
    let objects = api.list(&ListScope::all(Kind::Node)).await.map_err(|error| error.to_string())?;
    let nodes: Vec<_> = objects
        .into_iter()
        .filter_map(|it| if let Object::Node(node) = it { Some(Arc::new(node)) } else { None })
        .collect();
    let might_be_running = doomed.iter().any(|(instance, fate)| *fate == Fate::Overdue && instance.node.is_none());
    for node in nodes.iter().filter(|node| might_be_running && node.provider_id.is_empty()) {
        let pods = api.list(&ListScope::pods_on(&node.name)).await.map_err(|error| error.to_string())?;
        if pods.iter().any(|it| matches!(it, Object::Pod(pod) if pod.shape.role == PodRole::Workload)) {
            return Err(format!("node {} runs pods and has no spec.providerID, so it may be one of them", node.name));
        }
    }
    let finder = NodesByInstance::new(nodes.iter());
    Ok(doomed
        .into_iter()
        .filter(|(instance, _)| finder.node_of(instance).is_none())
        .map(|(instance, _)| instance.id)
        .collect())
}
