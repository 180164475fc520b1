//! Serves `/metrics`, `/health-check` and `/readyz`.

use crate::failure::Failure;
use crate::flags::Flags;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use bellows_actors::{Metrics, Mode, Observer, Status};
use bellows_model::text::{duration, printable};
use std::time::Duration;
use tokio::net::TcpListener;

/// Upstream's default, which its Helm chart's probes use.
const DEFAULT_ADDRESS: &str = ":8085";

/// When `/health-check` fails.
#[derive(Clone, Copy)]
struct HealthLimits {
    /// `--max-inactivity`
    inactivity: Duration,
    /// `--max-failing-time`
    failing: Duration,
    /// `--max-startup-time`
    startup: Duration,
}

impl HealthLimits {
    /// Why the liveness probe fails, if it does.
    fn failure(&self, status: &Status) -> Option<String> {
        let exceeded = self.exceeded_limit(status)?;
        match &status.trouble {
            Some(cause) => Some(format!("{exceeded}: {cause}")),
            None => Some(exceeded),
        }
    }

    /// A standby has nothing to do, so it is always healthy. A leader's time counts from when it took the Lease, so
    /// one that never gets as far as a round, as when its stored state cannot be read, fails too.
    fn exceeded_limit(&self, status: &Status) -> Option<String> {
        let leading_for = status.leading_for?;
        let Some(since_plan) = status.since_plan else {
            return (leading_for > self.startup)
                .then(|| format!("no plan in the {} since the start", duration(leading_for)));
        };
        let is_inactive = status.since_attempt.is_some_and(|since_attempt| since_attempt > self.inactivity);
        (is_inactive || since_plan > self.failing).then(|| format!("no plan for {}", duration(since_plan)))
    }
}

fn liveness_response(limits: HealthLimits, status: &Status) -> (StatusCode, String) {
    probe_response(limits.failure(status), StatusCode::INTERNAL_SERVER_ERROR)
}

/// Readiness has no time limit: it fails as soon as anything keeps this replica from doing all its work.
fn readiness_response(status: Status) -> (StatusCode, String) {
    probe_response(status.trouble.or(status.unready), StatusCode::SERVICE_UNAVAILABLE)
}

/// As in Go, an address with no host means every interface.
async fn listen(address: &str) -> std::io::Result<TcpListener> {
    let Some(port) = address.strip_prefix(':').filter(|port| !port.contains(':')) else {
        return TcpListener::bind(address).await;
    };
    // An IPv6 socket accepts IPv4 too, but the host may have no IPv6.
    match TcpListener::bind(format!("[::]:{port}")).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
    }
}

fn probe_response(failure: Option<String>, failure_code: StatusCode) -> (StatusCode, String) {
    match failure {
        Some(cause) => (failure_code, printable(&cause).into_owned()),
        None => (StatusCode::OK, "OK".into()),
    }
}

pub async fn serve(flags: &Flags, observer: Observer, metrics: Metrics) -> Result<(), Failure> {
    let process = &flags.process;
    let address = match &process.address {
        Some(address) => address,
        None if flags.dry_run.mode() == Mode::Act => DEFAULT_ADDRESS,
        None => return Ok(()),
    };
    let listener = match listen(address).await {
        Ok(listener) => listener,
        Err(error) if process.address.is_some() => return Err(Failure::Other(format!("--address={address}: {error}"))),
        Err(error) => {
            tracing::warn!(%error, "metrics and health are not served, since {address} cannot be used; set --address");
            return Ok(());
        }
    };
    let limits = HealthLimits {
        inactivity: process.max_inactivity,
        failing: process.max_failing_time,
        startup: process.max_startup_time,
    };
    let liveness = observer.clone();
    let readiness = observer;
    let routes = Router::new()
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())))
        .route("/health-check", get(async move || liveness_response(limits, &liveness.status().await)))
        .route("/readyz", get(async move || readiness_response(readiness.status().await)));
    actix::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: HealthLimits = HealthLimits {
        inactivity: Duration::from_mins(10),
        failing: Duration::from_mins(15),
        startup: Duration::from_mins(20),
    };

    #[test]
    fn a_leader_that_cannot_read_its_state_fails_both_probes_with_the_cause() {
        let cause = "the stored state cannot be read: 500\n";
        let shown = r"the stored state cannot be read: 500\n";
        let status_after = |minutes| Status {
            trouble: Some(cause.into()),
            leading_for: Some(Duration::from_mins(minutes)),
            ..Status::default()
        };
        assert_eq!(readiness_response(status_after(0)), (StatusCode::SERVICE_UNAVAILABLE, shown.into()));
        assert_eq!(liveness_response(LIMITS, &status_after(19)), (StatusCode::OK, "OK".into()));
        assert_eq!(
            liveness_response(LIMITS, &status_after(21)),
            (StatusCode::INTERNAL_SERVER_ERROR, format!("no plan in the 21m since the start: {shown}"))
        );
        assert_eq!(readiness_response(Status::default()), (StatusCode::OK, "OK".into()));
    }

    #[test]
    fn health_follows_upstreams_limits() {
        let is_healthy = |leading_for: Option<u64>, since_attempt: Option<u64>, since_plan: Option<u64>| {
            let status = Status {
                leading_for: leading_for.map(Duration::from_mins),
                since_attempt: since_attempt.map(Duration::from_mins),
                since_plan: since_plan.map(Duration::from_mins),
                ..Status::default()
            };
            LIMITS.failure(&status).is_none()
        };
        assert!(
            is_healthy(None, Some(99), Some(99))
                && is_healthy(Some(19), None, None)
                && is_healthy(Some(99), Some(0), Some(14))
        );
        assert!(
            !is_healthy(Some(21), Some(0), None)
                && !is_healthy(Some(99), Some(11), Some(11))
                && !is_healthy(Some(99), Some(0), Some(16))
        );
    }
}
