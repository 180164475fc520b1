//! Which workload a pod belongs to, as its owner would name it: the Deployment, not the ReplicaSet in between.

use bellows_model::{ObjectKey, Pod, Snapshot, Str};
use serde::Serialize;
use std::fmt;

/// The kinds that can be asked about, each with kubectl's short name.
const KINDS: [(&str, Option<&str>); 7] = [
    ("Deployment", Some("deploy")),
    ("StatefulSet", Some("sts")),
    ("DaemonSet", Some("ds")),
    ("ReplicaSet", Some("rs")),
    ("ReplicationController", Some("rc")),
    ("Job", None),
    ("CronJob", Some("cj")),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Workload {
    pub kind: Str,
    #[serde(rename = "name")]
    pub key: ObjectKey,
}

impl Workload {
    /// The kind that kubectl takes this word in lower case for: `deploy`, `deployments` or `deployment.apps`.
    pub(crate) fn kind_named(word: &str) -> Option<&'static str> {
        let word = word.strip_suffix(".apps").or(word.strip_suffix(".batch")).unwrap_or(word);
        let is_named = |(kind, short_name): &(&str, Option<&str>)| {
            let kind = kind.to_lowercase();
            *short_name == Some(word) || word == kind || word.strip_suffix('s') == Some(&kind)
        };
        KINDS.into_iter().find(is_named).map(|(kind, _)| kind)
    }

    /// The pod's controller, and then that one's own, if it has them.
    pub(crate) fn owners_of(pod: &Pod, snapshot: &Snapshot) -> Vec<Self> {
        let Some(owner) = &pod.shape.owner else { return Vec::new() };
        let named =
            |kind: &str, name: &str| Self { kind: kind.into(), key: ObjectKey::new(pod.key.namespace.clone(), name) };
        let mut owners = vec![named(&owner.kind, &owner.name)];
        if owner.kind == "ReplicaSet" {
            owners.extend(snapshot.deployment_of(pod).map(|name| named("Deployment", name)));
        } else if owner.kind == "Job" {
            owners.extend(cron_job_of(pod, snapshot).map(|name| named("CronJob", name)));
        }
        owners
    }

    /// The last of [`Self::owners_of`].
    pub(crate) fn of(pod: &Pod, snapshot: &Snapshot) -> Option<Self> {
        Self::owners_of(pod, snapshot).pop()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// A snapshot has the name of a Job's controller, and not its kind. A CronJob names its Jobs after itself and a time.
fn cron_job_of<'a>(pod: &Pod, snapshot: &'a Snapshot) -> Option<&'a str> {
    let job = snapshot.controller_of(pod)?;
    let (name, time) = job.key.name.rsplit_once('-')?;
    if job.owner.as_deref() == Some(name) && time.parse::<u64>().is_ok() { Some(name) } else { None }
}
