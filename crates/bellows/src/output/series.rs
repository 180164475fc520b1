//! Prints the plans of a live dry run: for programs each that differs from the last, and for people only what has changed.

use super::{Format, change_lines, render, write_stdout};
use crate::failure::Failure;
use bellows_actors::PlanReport;
use bellows_explain::GroupNames;
use bellows_explain::progress::format_time;
use bellows_model::text::printable;
use bellows_model::{Plan, Stats, Timestamp, after, elapsed};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

/// In the long run, one line of changes is printed in this time.
const TIME_PER_LINE: Duration = Duration::from_secs(3);
/// How far the printing may get ahead of that rate: 20 lines. Beyond that changes wait, and are folded into one another.
const LONGEST_LEAD: Duration = Duration::from_mins(1);

pub struct PlanSeries {
    format: Format,
    /// What the output so far amounts to.
    printed: Option<Arc<PlanReport>>,
    /// The latest plan, if its changes wait.
    waiting: Option<Arc<PlanReport>>,
    /// When the lines so far would all have been printed at the long-run rate.
    busy_until: Timestamp,
}

impl PlanSeries {
    pub fn new(format: Format) -> Self {
        Self { format, printed: None, waiting: None, busy_until: Timestamp::UNIX_EPOCH }
    }

    pub fn print(&mut self, report: &Arc<PlanReport>) -> Result<(), Failure> {
        write_stdout(|out| self.write(report, out))
    }

    /// Prints the changes that still wait.
    pub fn finish(mut self) -> Result<(), Failure> {
        let Some(report) = self.waiting.take() else { return Ok(()) };
        write_stdout(|out| self.write_changes(&report, out))
    }

    fn write(&mut self, report: &Arc<PlanReport>, out: &mut impl Write) -> io::Result<()> {
        if matches!(self.format, Format::Json | Format::Yaml) {
            return self.write_if_new(report, out);
        }
        if elapsed(report.world.now, self.busy_until) > LONGEST_LEAD {
            self.waiting = Some(report.clone());
            return Ok(());
        }
        self.waiting = None;
        self.write_changes(report, out)
    }

    /// In a form that a reader can split again.
    fn write_if_new(&mut self, report: &Arc<PlanReport>, out: &mut impl Write) -> io::Result<()> {
        let previous = self.printed.replace(report.clone());
        if previous.is_some_and(|previous| without_times(&previous.plan) == without_times(&report.plan)) {
            return Ok(());
        }
        if self.format == Format::Json {
            return writeln!(out, "{}", serde_json::to_string(&report.plan)?);
        }
        writeln!(out, "---")?;
        render(&report.plan, &report.world, self.format, out)
    }

    fn write_changes(&mut self, report: &Arc<PlanReport>, out: &mut impl Write) -> io::Result<()> {
        let now = report.world.now;
        let time = format_time(now);
        let Some(previous) = self.printed.replace(report.clone()) else {
            writeln!(out, "=== {time} ===")?;
            render(&report.plan, &report.world, self.format, out)?;
            return writeln!(out, "\nFrom here on, only changes are printed.");
        };
        let names = GroupNames::new(&report.world.fleet.groups);
        for line in change_lines::between(&previous, report) {
            writeln!(out, "{time}  {}", printable(&names.shorten(&line)))?;
            self.busy_until = after(self.busy_until.max(now), TIME_PER_LINE);
        }
        Ok(())
    }
}

/// A deadline can move in every round, as when a batch keeps growing, while the plan says nothing new.
/// Whether there is a time at all still counts. The verdict's sums grow with time alone.
fn without_times(plan: &Plan) -> Plan {
    fn erase(time: &mut Option<Timestamp>) {
        if time.is_some() {
            *time = Some(Timestamp::UNIX_EPOCH);
        }
    }
    let mut plan = Plan { stats: Stats::default(), verdict: None, ..plan.clone() };
    for removal in &mut plan.scale_down {
        erase(&mut removal.not_before);
    }
    for hold in &mut plan.holds {
        erase(&mut hold.until);
    }
    for launch in &mut plan.launches {
        launch.since = Timestamp::UNIX_EPOCH;
    }
    for disruption in &mut plan.disruptions {
        disruption.since = Timestamp::UNIX_EPOCH;
        erase(&mut disruption.until);
    }
    for replacement in &mut plan.replacements {
        replacement.since = Timestamp::UNIX_EPOCH;
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::{DisruptionPhase, HoldReason, LaunchState, ScaleDown, Verdict};
    use bellows_plan::PlanningInput;
    use serde_json::{from_value, json};

    /// A plan with one of everything that has a time, and every time at this second.
    fn plan_at(second: i64) -> Plan {
        let time = Timestamp::from_second(second).unwrap();
        let hold = json!({"nodeGroup": "web", "node": "a", "reason": "Cooldown", "message": "", "until": time});
        let launch = json!({"id": 1, "group": "web", "purpose": "Adopted", "state": "Launched", "since": time});
        let disruption = json!({
            "id": 1, "node": "b", "nodeGroup": "web", "reason": "Empty", "phase": "Tainting", "since": time, "until": time,
        });
        Plan {
            scale_down: vec![ScaleDown {
                node: "a".into(),
                node_group: "web".into(),
                not_before: Some(time),
                ..ScaleDown::default()
            }],
            holds: vec![from_value(hold).unwrap()],
            launches: vec![from_value(launch).unwrap()],
            disruptions: vec![from_value(disruption).unwrap()],
            verdict: Some(Verdict { watched_seconds: second.unsigned_abs(), ..Verdict::default() }),
            stats: Stats { load_ms: 0.0, plan_ms: second as f64 },
            ..Plan::default()
        }
    }

    fn output(series: &mut PlanSeries, plan: Plan, second: i64) -> String {
        let world = PlanningInput { now: Timestamp::from_second(second).unwrap(), ..PlanningInput::default() };
        let mut out = Vec::new();
        series.write(&Arc::new(PlanReport { plan, world, ..PlanReport::default() }), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_plan_whose_times_and_verdict_moved_is_not_printed_again() {
        for (format, start) in [(Format::Json, "{"), (Format::Yaml, "---\n"), (Format::Table, "=== 1970")] {
            let mut series = PlanSeries::new(format);
            assert!(output(&mut series, plan_at(10), 10).starts_with(start), "{format:?}");
            assert_eq!(output(&mut series, plan_at(20), 20), "", "{format:?}");
        }
    }

    #[test]
    fn any_other_change_in_what_waits_or_is_under_way_gives_a_program_the_whole_plan() {
        let changes: [fn(&mut Plan); 5] = [
            |plan| plan.holds.clear(),
            |plan| plan.holds[0].reason = HoldReason::NodeBackoff,
            |plan| plan.scale_down[0].not_before = None,
            |plan| plan.launches[0].state = LaunchState::Accepted,
            |plan| plan.disruptions[0].phase = DisruptionPhase::Evicting,
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut series = PlanSeries::new(Format::Json);
            let mut plan = plan_at(10);
            output(&mut series, plan.clone(), 10);
            change(&mut plan);
            let expected = serde_json::to_string(&plan).unwrap() + "\n";
            assert_eq!(output(&mut series, plan, 10), expected, "change {index}");
        }
    }

    #[test]
    fn a_change_is_one_line_with_its_time_and_no_control_characters() {
        let mut series = PlanSeries::new(Format::Table);
        output(&mut series, plan_at(10), 10);
        let plan = Plan { warnings: vec!["a\u{1b}[2J\nb".into()], ..plan_at(20) };
        assert_eq!(output(&mut series, plan, 20), "1970-01-01T00:00:20Z  Warning: a\\u{1b}[2J\\nb\n");
    }

    #[test]
    fn a_plan_that_changes_all_the_time_is_printed_at_a_bounded_rate_and_its_last_change_is_not_lost() {
        let adding = |delta: u32| {
            let scale_up = bellows_model::ScaleUp { node_group: "web".into(), delta, nodes: Vec::new(), create: None };
            Plan { scale_up: vec![scale_up], ..Plan::default() }
        };
        let mut series = PlanSeries::new(Format::Table);
        output(&mut series, Plan::default(), 0);
        let mut text = String::new();
        for second in 1..=310 {
            text += &output(&mut series, adding(second.min(300)), second.into());
        }
        assert!((100..=125).contains(&text.lines().count()), "{text}");
        assert!(text.ends_with("Bellows would add 300 nodes to web\n"), "{text}");
    }
}
