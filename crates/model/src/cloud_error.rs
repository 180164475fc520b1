//! The kinds of failure that cloud providers report.

use serde::{Deserialize, Serialize};

/// Why a cloud failed a request, classed by what Bellows should do about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CloudErrorKind {
    /// The cloud has no instances or addresses of the kind asked for. Another group or zone may.
    InsufficientCapacity,
    /// The account has reached one of its limits.
    Quota,
    /// Too many requests. That says nothing about the group, so the request is soon made again.
    Throttled,
    /// Bellows lacks a permission.
    Denied,
    #[default]
    Other,
}
