//! Notices that repeat, overtake each other, or are about other clusters.

use super::fixture::Fixture;
use bellows_model::NoticeKind::*;
use bellows_model::{InterruptionNotice, NoticeKind, PowerState, after};
use std::time::Duration;

impl Fixture {
    /// Returns whether it was news.
    fn notify(&mut self, notice: &InterruptionNotice) -> bool {
        self.tracker.record_notices(vec![notice.clone()], self.now)
    }

    fn notice(&self, instance: &str, kind: NoticeKind) -> InterruptionNotice {
        InterruptionNotice::new(instance, kind, self.now)
    }

    /// Those that a plan would go by.
    fn notices(&self) -> Vec<NoticeKind> {
        self.view().groups.groups[0].notices.iter().map(|notice| notice.kind).collect()
    }

    fn is_shunned(&self) -> bool {
        !self.view().groups.groups[0].interrupted_zones.is_empty()
    }
}

#[test]
fn a_warning_counts_once_outlasts_a_restart_and_expires() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    let warning = fixture.notice("a", SpotWarning);
    assert!(fixture.notify(&warning) && !fixture.notify(&warning));
    fixture.restart();
    fixture.web(1, &["a"]);
    assert!(!fixture.notify(&warning));
    assert_eq!((fixture.notices(), fixture.is_shunned()), (vec![SpotWarning], true));

    fixture.wait(8 * 60).web(1, &["a"]);
    assert!(!fixture.notify(&warning));
    assert_eq!((fixture.notices(), fixture.is_shunned()), (vec![], true));
    assert!(!fixture.wait(2 * 60).is_shunned());
}

#[test]
fn a_notice_waits_for_the_inventory_that_lists_its_instance() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    assert!(!fixture.notify(&fixture.notice("b", SpotWarning)));
    assert_eq!((fixture.notices(), fixture.is_shunned()), (vec![], false));
    fixture.wait(10).web(2, &["a", "b"]);
    assert_eq!(fixture.notices(), [SpotWarning]);
}

#[test]
fn a_notice_from_the_future_is_ignored() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    let tomorrow = after(fixture.now, Duration::from_hours(24));
    assert!(!fixture.notify(&InterruptionNotice::new("a", SpotWarning, tomorrow)));
    assert_eq!(fixture.notices(), []);
}

#[test]
fn a_change_that_was_called_off_stays_so_when_its_announcement_arrives_late() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    let announced = fixture.notice("a", ScheduledChange);
    let called_off = InterruptionNotice { is_closed: true, ..fixture.wait(60).notice("a", ScheduledChange) };
    fixture.notify(&called_off);
    assert!(!fixture.notify(&announced));
    assert_eq!(fixture.notices(), []);
}

#[test]
fn a_state_change_counts_only_for_what_the_cloud_then_says() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    let answers = [(None, vec![]), (Some(PowerState::Stopped), vec![Stopped]), (Some(PowerState::Running), vec![])];
    for (state, expected) in answers {
        let change = fixture.wait(10).notice("a", StateChange);
        fixture.notify(&change);
        let unchecked = fixture.tracker.unchecked_state_changes(fixture.now).remove(0);
        fixture.tracker.record_power_state(unchecked, state, fixture.now);
        assert_eq!((fixture.notices(), fixture.tracker.unchecked_state_changes(fixture.now)), (expected, vec![]));
    }
}

#[test]
fn bellows_own_deletion_is_no_interruption_and_only_has_its_hook_completed() {
    let mut fixture = Fixture::with_nodes(&["a"]);
    fixture.delete("a");
    fixture.notify(&fixture.notice("a", LifecycleHook));
    fixture.notify(&fixture.notice("a", StateChange));
    assert_eq!((fixture.notices(), fixture.tracker.unchecked_state_changes(fixture.now)), (vec![], vec![]));
    assert!(fixture.tracker.open_hooks(fixture.now).is_empty(), "the cloud does not show it as terminating yet");
}
