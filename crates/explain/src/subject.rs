//! The pod, workload, node, group, request or buffer that `bellows explain` is asked about, and the answer.

use crate::input::find_group;
use crate::{
    ExplainInput, GroupExplanation, GroupNames, NodeExplanation, PodExplanation, ReservationExplanation, UnneededTimes,
    Workload, WorkloadExplanation, spelling,
};
use bellows_model::text::{printable, some_of};
use bellows_model::{Kind, NodeGroup, ObjectKey, SimulatedOwner, Str};
use serde::Serialize;

const EXPECTED_FORMS: &str = "expected pod/NAME, pod/NAMESPACE/NAME, node/NAME or group/NAME, \
    or in place of pod one of deploy, sts, ds, rs, rc, job, cronjob, provreq and cb";

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Pod(ObjectKey),
    Node(Str),
    Workload(Workload),
    Group(Str),
    /// A ProvisioningRequest or a CapacityBuffer.
    Reservation(SimulatedOwner),
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind")]
pub enum Explanation {
    PodExplanation(PodExplanation),
    NodeExplanation(NodeExplanation),
    WorkloadExplanation(WorkloadExplanation),
    GroupExplanation(GroupExplanation),
    ReservationExplanation(Box<ReservationExplanation>),
}

impl Subject {
    /// Takes both `pod/NAME` and `pod NAME`, as kubectl does. `namespace` is for a pod or workload that is named without one.
    pub fn parse(args: &[String], namespace: &str) -> Result<Self, &'static str> {
        let path = args.join("/");
        let parts: Vec<&str> = path.split('/').collect();
        if parts.last() == Some(&"") {
            return Err(EXPECTED_FORMS);
        }
        let key = match parts[1..] {
            [name] => Ok(ObjectKey::new(namespace, name)),
            [namespace, name] if !namespace.is_empty() => Ok(ObjectKey::new(namespace, name)),
            _ => Err(EXPECTED_FORMS),
        };
        match (parts[0].to_lowercase().as_str(), &parts[1..]) {
            ("pod" | "pods" | "po", _) => Ok(Self::Pod(key?)),
            ("node" | "nodes" | "no", [name]) => Ok(Self::Node((*name).into())),
            // Some providers name a group by a path or a URL.
            ("group" | "groups" | "nodegroup" | "nodegroups" | "ng", [_, ..]) => {
                Ok(Self::Group(parts[1..].join("/").into()))
            }
            ("provisioningrequest" | "provisioningrequests" | "provreq" | "provreqs", _) => {
                Ok(Self::Reservation(SimulatedOwner { kind: Kind::ProvisioningRequest, key: key? }))
            }
            ("capacitybuffer" | "capacitybuffers" | "cb", _) => {
                Ok(Self::Reservation(SimulatedOwner { kind: Kind::CapacityBuffer, key: key? }))
            }
            (word, _) => match Workload::kind_named(word) {
                Some(kind) => Ok(Self::Workload(Workload { kind: kind.into(), key: key? })),
                None => Err(EXPECTED_FORMS),
            },
        }
    }
}

impl Explanation {
    /// Fails, with a message for the user, if there is no such subject.
    pub fn new(input: &ExplainInput, subject: &Subject, unneeded_times: UnneededTimes) -> Result<Self, String> {
        let snapshot = &input.world.snapshot;
        match subject {
            Subject::Pod(key) => match snapshot.pods().find(|pod| pod.key == *key) {
                Some(pod) => Ok(Self::PodExplanation(PodExplanation::new(input, pod))),
                None => Err(format!("there is no unfinished pod {key}{}", spelling::pod_hint(snapshot, key))),
            },
            Subject::Node(name) => match NodeExplanation::new(input, name, unneeded_times) {
                Some(explanation) => Ok(Self::NodeExplanation(explanation)),
                None => Err(format!("there is no node {name}{}", spelling::node_hint(snapshot, name))),
            },
            Subject::Workload(workload) => match WorkloadExplanation::new(input, workload) {
                Some(explanation) => Ok(Self::WorkloadExplanation(explanation)),
                None => Err(format!(
                    "there is no unfinished pod of {workload}{}",
                    spelling::workload_hint(snapshot, workload)
                )),
            },
            Subject::Reservation(owner) => {
                Ok(Self::ReservationExplanation(Box::new(ReservationExplanation::new(input, owner)?)))
            }
            Subject::Group(name) => Ok(Self::GroupExplanation(GroupExplanation::new(input, group_named(input, name)?))),
        }
    }

    /// The text for a terminal, with control characters escaped.
    pub fn text(&self) -> String {
        self.text_with(&GroupNames::default())
    }

    /// The same, with short names for groups.
    pub fn text_with(&self, names: &GroupNames) -> String {
        let shorten = |lines: Vec<String>| lines.iter().map(|line| names.shorten(line)).collect();
        let lines: Vec<String> = match self {
            Self::PodExplanation(pod) => shorten(pod.lines()),
            Self::NodeExplanation(node) => shorten(node.lines()),
            Self::WorkloadExplanation(workload) => shorten(workload.lines()),
            Self::ReservationExplanation(reservation) => shorten(reservation.lines()),
            // This is where a reader finds the real name.
            Self::GroupExplanation(group) => group.lines(),
        };
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

/// By its real name, or else by its display name.
fn group_named<'a>(input: &'a ExplainInput, name: &Str) -> Result<&'a NodeGroup, String> {
    if let Some(group) = find_group(&input.world, name) {
        return Ok(group);
    }
    let groups = &input.world.fleet.groups;
    let matches: Vec<&NodeGroup> = groups.iter().filter(|group| group.display_name.as_ref() == Some(name)).collect();
    match matches[..] {
        [] => Err(format!("there is no group {name}{}", spelling::group_hint(groups, name))),
        [group] => Ok(group),
        _ => {
            let names: Vec<&Str> = matches.iter().map(|group| &group.name).collect();
            Err(format!("several groups are called {name}; name one of {}", some_of(&names, names.len())))
        }
    }
}
