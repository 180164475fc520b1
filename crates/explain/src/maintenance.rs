//! The wording of due nodes, which the table, the page and `explain` share.

use crate::progress::format_time;
use bellows_model::{DueAction, DueNode};

/// "it is older than --max-node-age=720h; pod shop/db-0 is marked safe-to-evict=false"
pub fn describe_why_due(due: &DueNode) -> String {
    let deadline = due.deadline.map(|deadline| format!(" at {}", format_time(deadline))).unwrap_or_default();
    let detail = due.detail.as_ref().map(|detail| format!("; {detail}")).unwrap_or_default();
    format!("{}{deadline}{detail}", due.cause)
}

/// What is done about such a node, as a sentence.
pub(crate) fn describe_action(action: DueAction) -> &'static str {
    match action {
        DueAction::Drain => "Bellows launches what its pods need and drains it at once, outside the removal budgets.",
        DueAction::MakeRoom => {
            "Bellows launches what its pods need, and leaves the drain to the tool that has claimed it."
        }
        DueAction::Replace => "It is removed once its pods have ready nodes to go to.",
        DueAction::Avoid => "New pods are steered away from it, and it stays.",
        DueAction::Postponed => "It is replaced once that hold has ended.",
        DueAction::Stopped => "It is not replaced while its group is stopped.",
        DueAction::Blocked => "It is replaced once that no longer keeps it.",
    }
}
