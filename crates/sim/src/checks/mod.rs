//! The promises, judged against the true state at the moment of each action, and how a run must end.
//!
//! | File | Promises |
//! |---|---|
//! | `deletions` | 1, 2, and 6 and 7 as they bear on deletions |
//! | `scale_ups` | 4, 5 and 6 |
//! | `authority` | 7 and 9 |
//! | `settled` | 8, and that pods run and idle nodes go |
//! | `evictions` | 10 |
//! | `reports` | 11 |
//! | `plans` | No healthy group is backed off, and no plan is far dearer than a greedy one |
//! | `consolidation` | What a replacement may launch, that dear nodes do get replaced, and that the moves come to an end |
//! | `maintenance` | No false notice is believed, due nodes do get replaced, and a surge leaves no gap and no stray pod |
//! | `gangs` | A gang is bought whole, a partial launch is given back and not repeated without end, and no member is evicted |
//! | `reads` | The budget for reads of the API server |
//! | `removal_budget` | The limits of a removal budget in `--config` |
//!
//! Promise 3 is checked in the API client, which fails the run on any deletion of a pod. `maintenance` checks its exception.

mod authority;
mod consolidation;
mod deletions;
mod evictions;
mod gangs;
mod maintenance;
mod plans;
mod reads;
mod removal_budget;
mod reports;
mod scale_ups;
mod settled;

pub(crate) use consolidation::ConsolidationRecord;
pub(crate) use evictions::Drain;
pub(crate) use gangs::GangRecord;
pub(crate) use maintenance::MaintenanceRecord;
pub(crate) use reads::ReadCounts;
pub(crate) use removal_budget::BudgetUse;
pub(crate) use reports::Tally;

use std::time::Duration;

/// The oldest that Bellows' view of the cluster can be when it acts: a watch is silent for up to 20 s, the next round
/// comes within 10 s and can wait for the one before, and each takes up to 6 s. Bellows is not blamed for what
/// changed more recently.
pub(crate) const LONGEST_VIEW_LAG: Duration = Duration::from_secs(45);
