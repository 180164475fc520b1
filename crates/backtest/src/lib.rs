//! Sets what happened in a recording beside what Bellows would have done.
//!
//! [`History::read`] splits a recording in two. What the autoscaler and the scheduler decided becomes the recorded
//! [`Ledger`]. What the workloads asked for becomes the input of [`replay`], which runs the real actors against a
//! simulated cluster and cloud, and fills another ledger. A [`Report`] measures both in the same way.

mod caveats;
mod history;
mod ledger;
pub mod page;
mod replay;
mod report;
mod scheduler_view;
mod summary;

pub use history::{History, Incident, IncidentKind};
pub use ledger::Ledger;
pub use replay::{Candidate, replay};
pub use report::{Report, Simulated, Totals};
pub use summary::Row;
