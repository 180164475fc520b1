//! Connecting to a bridge server. Connect has side effects there, so it is sent only when it must be.

use super::{Bridge, PROVIDER, Revision};
use crate::link::{CallError, Fault};
use crate::messages::bridge as wire;
use crate::template::strings;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// A server that lists no group after Connect is not helped by being told again at once.
const RECONNECT_PAUSE: Duration = Duration::from_secs(15);

impl Bridge {
    /// The names of the server's groups, after connecting if the server may have lost its state.
    pub(super) async fn group_names(&self, acts: bool) -> Result<Vec<String>, CallError> {
        if acts {
            if !self.is_connected.load(Ordering::Relaxed) {
                self.connect().await?;
            }
            self.call::<wire::Done>(PROVIDER, "Refresh", self.query()).await?;
        }
        let list = || self.call::<wire::Groups>(PROVIDER, "NodeGroups", self.query());
        let mut groups = list().await?.groups;
        let is_due = self.state().connected_at.is_none_or(|at| at.elapsed() > RECONNECT_PAUSE);
        if acts && is_due && groups.is_empty() && self.settings.autoprovisions && !self.settings.groups.is_empty() {
            self.connect().await?;
            groups = list().await?.groups;
        }
        Ok(groups.into_iter().map(|group| group.id).collect())
    }

    /// The wrong layout would fail silently, or overwrite the server's join settings.
    async fn revision(&self) -> Result<Revision, CallError> {
        if let Some(given) = self.settings.revision {
            return Ok(given);
        }
        let path = super::path(super::GROUP, "GetOptions");
        match self.file.link.call::<()>(&path, self.query()).await {
            Ok(()) => Ok(Revision::B),
            Err(error) if error.fault == Fault::Unimplemented => Ok(Revision::A),
            Err(error) => Err(super::clarify(error)),
        }
    }

    async fn connect(&self) -> Result<(), CallError> {
        let (settings, secret) = (&self.settings, self.file.secret.clone());
        let bounds = [("cpu", &settings.cores), ("memory", &settings.memory)];
        let limits = Some(wire::Limits {
            least: bounds
                .iter()
                .filter(|(_, range)| *range.start() > 0)
                .map(|(key, range)| (key.to_string(), *range.start()))
                .collect(),
            most: bounds.iter().map(|(key, range)| (key.to_string(), *range.end())).collect(),
        });
        let groups = settings.groups.iter().map(|group| wire::DeclaredGroup {
            id: group.name.to_string(),
            min_size: (*group.bounds.start()).try_into().unwrap_or(i32::MAX),
            max_size: (*group.bounds.end()).try_into().unwrap_or(i32::MAX),
            include_existing: group.includes_existing,
            labels: strings(&group.labels),
        });
        let (groups, autoprovision, revision) = (groups.collect(), settings.autoprovisions, self.revision().await?);
        let answer: wire::YesOrNo = match revision {
            Revision::A => {
                self.call(
                    PROVIDER,
                    "Connect",
                    wire::ConnectA { secret, limits, join: self.file.join.clone(), groups, autoprovision },
                )
                .await?
            }
            Revision::B => {
                self.call(PROVIDER, "Connect", wire::ConnectB { secret, limits, groups, autoprovision }).await?
            }
        };
        if !answer.yes {
            return Err(self.file.link.error(Fault::Refused, "Connect", "the provider did not accept the connection"));
        }
        tracing::info!(?revision, "connected to the provider");
        self.is_connected.store(true, Ordering::Relaxed);
        let mut state = self.state();
        (state.connected_at, state.terms) = (Some(Instant::now()), None);
        Ok(())
    }
}
