//! `/metrics`, `/health-check` and `/readyz`.

use crate::failure::Failure;
use crate::flags::Flags;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use bellows_actors::{Metrics, Mode, Observer, Status};
use bellows_model::text::{duration, printable};
use std::time::Duration;
use tokio::net::TcpListener;

const DEFAULT_ADDRESS: &str = ":8085";

#[derive(Clone, Copy)]
struct Limits {
    inactivity: Duration,
    failing: Duration,
    startup: Duration,
}

impl Limits {
    /// A standby has nothing to do, so it is always well.
    fn exceeded(&self, status: &Status) -> Option<String> {
        let leading_for = status.leading_for?;
        let Some(since_plan) = status.since_plan else {
            return (leading_for > self.startup)
                .then(|| format!("no plan in the {} since the start", duration(leading_for)));
        };
        let is_stuck = since_plan > self.failing || status.since_attempt.is_some_and(|since| since > self.inactivity);
        is_stuck.then(|| format!("no plan for {}", duration(since_plan)))
    }
}

pub async fn listen(address: &str) -> std::io::Result<TcpListener> {
    match address.strip_prefix(':').filter(|port| !port.contains(':')) {
        // Both families where the host has IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            both => both,
        },
        None => TcpListener::bind(address).await,
    }
}

fn answer(problem: Option<String>, code: StatusCode) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "OK".into()), |problem| (code, printable(&problem).into_owned()))
}

pub async fn serve(flags: &Flags, observer: Observer, metrics: Metrics) -> Result<(), Failure> {
    let process = &flags.process;
    let Some(address) = process.address.as_deref().or((flags.dry.mode() == Mode::Act).then_some(DEFAULT_ADDRESS))
    else {
        return Ok(());
    };
    let listener = match listen(address).await {
        Ok(listener) => listener,
        Err(error) if process.address.is_some() => return Err(Failure::Other(format!("--address={address}: {error}"))),
        Err(error) => {
            tracing::warn!(%error, "metrics and health are not served, since {address} cannot be used; set --address");
            return Ok(());
        }
    };
    let limits = Limits {
        inactivity: process.max_inactivity,
        failing: process.max_failing_time,
        startup: process.max_startup_time,
    };
    let (liveness, readiness) = (observer.clone(), observer);
    let routes = Router::new()
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())))
        .route(
            "/health-check",
            get(async move || answer(limits.exceeded(&liveness.status().await), StatusCode::INTERNAL_SERVER_ERROR)),
        )
        .route("/readyz", get(async move || answer(readiness.status().await.unready, StatusCode::SERVICE_UNAVAILABLE)));
    actix::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_follows_upstreams_limits() {
        let limits = Limits {
            inactivity: Duration::from_mins(10),
            failing: Duration::from_mins(15),
            startup: Duration::from_mins(20),
        };
        let is_well = |leading_for: Option<u64>, since_attempt: Option<u64>, since_plan: Option<u64>| {
            let [leading_for, since_attempt, since_plan] =
                [leading_for, since_attempt, since_plan].map(|it| it.map(Duration::from_mins));
            limits.exceeded(&Status { leading_for, since_attempt, since_plan, ..Status::default() }).is_none()
        };
        assert!(
            is_well(None, Some(99), Some(99)) && is_well(Some(19), None, None) && is_well(Some(99), Some(0), Some(14))
        );
        assert!(
            !is_well(Some(21), Some(0), None)
                && !is_well(Some(99), Some(11), Some(11))
                && !is_well(Some(99), Some(0), Some(16))
        );
    }
}
