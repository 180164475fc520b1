//! Recognizes a node that is about to be taken away, from the cloud's notices and other tools' taints.

use crate::Options;
use crate::lifecycle::Membership;
use bellows_model::{InstanceState, InterruptionNotice, Node, NoticeKind, Taint, Timestamp, keys};

#[derive(Clone, Debug)]
pub(crate) struct Interruption {
    /// A clause in which "it" is the node.
    pub cause: String,
    pub deadline: Option<Timestamp>,
    /// Until when Bellows drains it. `None` where another tool does, and Bellows only makes room.
    pub drain_until: Option<Timestamp>,
    /// Its termination waits for Bellows' lifecycle hook.
    pub awaits_hook: bool,
}

impl Interruption {
    /// `is_draining` says that Bellows has begun to remove the node, which it then does not hand over to another tool.
    pub fn of(
        node: &Node,
        membership: Option<&Membership>,
        is_draining: bool,
        options: &Options,
        now: Timestamp,
    ) -> Option<Self> {
        let notice = |kind: NoticeKind| membership?.open_notice(kind, options, now);
        // A hook's message may be an old one, so it counts only while the cloud shows the termination too.
        let is_terminating = membership.is_some_and(|member| member.state == InstanceState::Deleting);
        let hook = |kind: NoticeKind| if is_terminating { notice(kind) } else { None };

        if let Some(hook) = hook(NoticeKind::LifecycleHook) {
            let cause = "its instance is being terminated, and waits for the lifecycle hook";
            return Some(Self { awaits_hook: true, ..Self::drained_by_bellows(cause, hook) });
        }
        // A handler may only cordon for these, so they do not stand in the way of a warning.
        let has_warning = notice(NoticeKind::SpotWarning).or(notice(NoticeKind::Stopped)).is_some();
        let is_outranked = |taint: &Taint| has_warning && keys::ADVANCE_NOTICE_TAINTS.contains(&taint.key.as_str());
        if let Some(taint) = node.termination_taint().filter(|taint| !is_draining && !is_outranked(taint)) {
            let deadline = notice(NoticeKind::SpotWarning).and_then(|warning| warning.deadline);
            return Some(Self { deadline, ..Self::drained_by_another_tool(format!("it has the taint {}", taint.key)) });
        }
        if let Some(warning) = notice(NoticeKind::SpotWarning) {
            return Some(Self::drained_by_bellows("the cloud is taking its Spot instance back", warning));
        }
        if let Some(stopped) = notice(NoticeKind::Stopped) {
            return Some(Self::drained_by_bellows("its instance is no longer running", stopped));
        }
        if is_draining {
            return None;
        }
        let hook = hook(NoticeKind::ForeignLifecycleHook)?;
        let cause = format!("its instance is being terminated, and waits for the lifecycle hook {}", hook.event);
        Some(Self::drained_by_another_tool(cause))
    }

    fn drained_by_bellows(cause: &str, notice: &InterruptionNotice) -> Self {
        Self { cause: cause.into(), deadline: notice.deadline, drain_until: Some(notice.expires()), awaits_hook: false }
    }

    fn drained_by_another_tool(cause: String) -> Self {
        Self { cause, deadline: None, drain_until: None, awaits_hook: false }
    }
}
