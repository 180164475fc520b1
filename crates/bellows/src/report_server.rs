//! Serves the latest plan at `--report-address`, read-only. It names workloads, so it shares no port with the metrics.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::{observation, output};
use axum::Router;
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bellows_actors::{Observer, PlanReport, Settings};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

struct Server {
    observer: Observer,
    settings: Settings,
    planning_args: Vec<String>,
    is_on_loopback: bool,
    /// It has one permit: documents are rendered one at a time, so that requests cannot take the planner's CPU.
    render_limit: Arc<Semaphore>,
}

#[derive(Clone, Copy)]
enum Document {
    Page,
    Plan,
    Snapshot,
}

impl Document {
    fn path(self) -> &'static str {
        match self {
            Self::Page => "/",
            Self::Plan => "/plan.json",
            Self::Snapshot => "/snapshot.json",
        }
    }

    fn media_type(self) -> &'static str {
        match self {
            Self::Page => "text/html; charset=utf-8",
            Self::Plan | Self::Snapshot => "application/json",
        }
    }

    fn render(self, server: &Server, report: &PlanReport) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        match self {
            Self::Page => bellows_explain::page::write(&report.plan, &report.world, &mut body)?,
            Self::Plan => output::json(&report.plan, &mut body)?,
            Self::Snapshot => {
                let input = observation::explain_input(report, &server.settings);
                bellows_explain::saved::write(&input, &server.planning_args, &mut body)?;
            }
        }
        Ok(body)
    }
}

pub async fn serve(flags: &Flags, settings: Settings, observer: Observer) -> Result<(), Failure> {
    let Some(given) = &flags.process.report_address else { return Ok(()) };
    let cannot_listen = |error: io::Error| Failure::Other(format!("--report-address={given}: {error}"));
    let address = if given.starts_with(':') { format!("127.0.0.1{given}") } else { given.clone() };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    tracing::info!("serving the report at http://{address}/");
    let server = Arc::new(Server {
        observer,
        settings,
        planning_args: flags.planning_args.clone(),
        is_on_loopback: address.ip().is_loopback(),
        render_limit: Arc::new(Semaphore::new(1)),
    });
    let mut routes = Router::new();
    for document in [Document::Page, Document::Plan, Document::Snapshot] {
        let server = server.clone();
        routes = routes.route(document.path(), get(move |headers: HeaderMap| respond(server, headers, document)));
    }
    actix::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// Guards against DNS rebinding: a web page can point its own hostname at loopback, and the browser would then let
/// it read the response.
fn has_loopback_host(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return false };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

async fn respond(server: Arc<Server>, headers: HeaderMap, document: Document) -> Response {
    if server.is_on_loopback && !has_loopback_host(&headers) {
        return (StatusCode::FORBIDDEN, "ask for this page as localhost").into_response();
    }
    let permit = server.render_limit.clone().acquire_owned().await;
    // A standby may still have a plan from when it led, which is out of date.
    let is_leading = server.observer.status().await.leading_for.is_some();
    let report = if is_leading { server.observer.latest() } else { None };
    let Some(report) = report else {
        let message = "this replica has no plan: it is starting, or is a standby";
        return (StatusCode::SERVICE_UNAVAILABLE, message).into_response();
    };
    let rendering = tokio::task::spawn_blocking(move || {
        // The task owns the permit, since it runs on after a client disconnects.
        let _permit = permit;
        document.render(&server, &report)
    });
    let headers = [
        (header::CONTENT_TYPE, document.media_type()),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match rendering.await {
        Ok(Ok(body)) => (headers, body).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
