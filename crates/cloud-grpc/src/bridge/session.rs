//! The bridge's `Connect` call. It makes a server rebuild its groups, so it is sent only when it has to be.

use super::{Bridge, GROUP_SERVICE, PROVIDER_SERVICE, Revision};
use crate::call_error::{CallResult, Fault};
use crate::messages::bridge as wire;
use crate::protocol::{Protocol, refresh_warning, signed};
use crate::template::string_map;
use bellows_model::Str;
use std::time::Duration;
use tokio::time::Instant;

/// If a server lists no group right after `Connect`, sending it again at once would not help.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(15);

impl Bridge {
    /// The names of the server's groups. It first sends `Connect` if the server may have lost its state.
    pub(super) async fn group_names(&self, may_write: bool, warnings: &mut Vec<String>) -> CallResult<Vec<Str>> {
        if !may_write {
            return self.list_names().await;
        }
        if self.state().connected_at.is_none() {
            self.connect().await?;
        }
        warnings.extend(refresh_warning(self.read::<wire::Done>(PROVIDER_SERVICE, "Refresh", self.query()).await)?);
        let names = self.list_names().await?;

        // An empty list where `Connect` would have created groups means that the server has restarted.
        let connect_creates_groups = self.settings.autoprovisions && !self.settings.groups.is_empty();
        let may_reconnect = self.state().connected_at.is_none_or(|at| at.elapsed() > MIN_RECONNECT_INTERVAL);
        if names.is_empty() && connect_creates_groups && may_reconnect {
            self.connect().await?;
            return self.list_names().await;
        }
        Ok(names)
    }

    async fn list_names(&self) -> CallResult<Vec<Str>> {
        let answer: wire::Groups = self.read(PROVIDER_SERVICE, "NodeGroups", self.query()).await?;
        Ok(answer.groups.into_iter().map(|group| group.id.into()).collect())
    }

    /// Only revision B has `GetOptions`. A `Connect` of the wrong revision would fail silently, or overwrite the
    /// server's kubeadm join settings, so any other failure is an error and not a guess.
    async fn revision(&self) -> CallResult<Revision> {
        if let Some(given) = self.settings.revision {
            return Ok(given);
        }
        match self.read::<()>(GROUP_SERVICE, "GetOptions", self.query()).await {
            Ok(()) => Ok(Revision::B),
            Err(error) if error.fault == Fault::Unimplemented => Ok(Revision::A),
            Err(error) => Err(error),
        }
    }

    async fn connect(&self) -> CallResult<()> {
        let revision = self.revision().await?;
        let secret = self.secret();
        let limits = Some(self.resource_limits());
        let groups = self.declared_groups();
        let autoprovision = self.settings.autoprovisions;
        let answer: wire::YesOrNo = match revision {
            Revision::A => {
                let request = wire::ConnectA { secret, limits, join: self.file.join.clone(), groups, autoprovision };
                self.read(PROVIDER_SERVICE, "Connect", request).await?
            }
            Revision::B => {
                let request = wire::ConnectB { secret, limits, groups, autoprovision };
                self.read(PROVIDER_SERVICE, "Connect", request).await?
            }
        };
        if !answer.yes {
            let cause = "the provider did not accept the connection";
            return Err(self.connection().error(Fault::Refused, "Connect", cause));
        }
        tracing::info!(?revision, "connected to the provider");
        let mut state = self.state();
        state.connected_at = Some(Instant::now());
        state.limits.expire();
        Ok(())
    }

    fn resource_limits(&self) -> wire::Limits {
        let mut limits = wire::Limits::default();
        for (resource, range) in [("cpu", &self.settings.cores), ("memory", &self.settings.memory)] {
            if *range.start() > 0 {
                limits.least.insert(resource.into(), *range.start());
            }
            limits.most.insert(resource.into(), *range.end());
        }
        limits
    }

    fn declared_groups(&self) -> Vec<wire::DeclaredGroup> {
        let groups = self.settings.groups.iter().map(|group| wire::DeclaredGroup {
            id: group.name.to_string(),
            min_size: signed(*group.bounds.start()),
            max_size: signed(*group.bounds.end()),
            include_existing: group.includes_existing,
            labels: string_map(&group.labels),
        });
        groups.collect()
    }
}
