//! How a gRPC call can fail, and what the caller may conclude from each failure.

use bellows_cloud::{CloudError, CloudFailure};
use bellows_model::CloudErrorKind;
use std::error::Error;
use tonic::{Code, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server does not have the method.
    Unimplemented,
    /// The server rejected the request, so nothing changed.
    Refused,
    /// The server failed while it handled this call, or its answer could not be decoded.
    ServerError,
    TimedOut,
    /// No connection could be made, so the request was not sent.
    NotSent,
    /// The connection broke during the call.
    ConnectionLost,
}

impl Fault {
    pub fn of(status: &Status) -> Self {
        let causes = || std::iter::successors(status.source(), |&error| error.source());
        if causes().any(|cause| cause.is::<tonic::ConnectError>()) {
            return Self::NotSent;
        }
        // tonic reports its own timeout as CANCELLED: with a cause in the client, and with only a message in a server.
        if status.code() == Code::DeadlineExceeded
            || causes().any(|cause| cause.is::<tonic::TimeoutExpired>())
            || status.message() == tonic::TimeoutExpired(()).to_string()
        {
            return Self::TimedOut;
        }
        // A reset ends one call, as when its handler crashes. The connection still works.
        if causes().filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(h2::Error::is_reset) {
            return Self::ServerError;
        }
        // A status with a cause was made by the client's transport. One without was sent by the server.
        if status.source().is_some() {
            return Self::ConnectionLost;
        }
        match status.code() {
            Code::Unavailable | Code::Cancelled | Code::Internal | Code::DataLoss => Self::ServerError,
            Code::Unimplemented => Self::Unimplemented,
            // This includes UNKNOWN, which is the code of every plain error that a Go handler returns.
            _ => Self::Refused,
        }
    }
}

pub fn kind_of(code: Code) -> CloudErrorKind {
    match code {
        Code::ResourceExhausted => CloudErrorKind::Quota,
        Code::PermissionDenied | Code::Unauthenticated => CloudErrorKind::Denied,
        _ => CloudErrorKind::Other,
    }
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub fault: Fault,
    pub kind: CloudErrorKind,
    /// Holds no secret, so it may be logged.
    pub message: String,
}

pub type CallResult<T> = Result<T, CallError>;

impl CallError {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, kind: CloudErrorKind::Other, message: message.into() }
    }

    /// Whether the transport failed. Any other failure concerns only what the call asked about.
    pub fn is_outage(&self) -> bool {
        matches!(self.fault, Fault::NotSent | Fault::ConnectionLost)
    }

    /// Whether the server said no on purpose. That is how servers answer an optional call that they do not support.
    pub fn is_declined(&self) -> bool {
        matches!(self.fault, Fault::Unimplemented | Fault::Refused)
    }
}

impl From<CallError> for CloudError {
    fn from(error: CallError) -> Self {
        match error.fault {
            Fault::Unimplemented | Fault::Refused | Fault::NotSent => Self::Refused(error.message),
            Fault::ServerError | Fault::TimedOut | Fault::ConnectionLost => Self::Unknown(error.message),
        }
    }
}

impl From<CallError> for CloudFailure {
    fn from(error: CallError) -> Self {
        Self { kind: error.kind, error: error.into() }
    }
}

/// The answer to a call that an inventory can do without. Only an outage is an error.
///
/// A failure other than a declined call is added to `warnings`.
pub fn optional<T>(result: CallResult<T>, warnings: &mut Vec<String>) -> CallResult<Option<T>> {
    match result {
        Ok(answer) => Ok(Some(answer)),
        Err(error) if error.is_outage() => Err(error),
        Err(error) if error.is_declined() => Ok(None),
        Err(error) => {
            warnings.push(error.message);
            Ok(None)
        }
    }
}
