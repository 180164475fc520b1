//! Serves the latest plan, read-only. It names workloads, so it shares no port with the metrics.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::{observation, output};
use axum::Router;
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bellows_actors::{Observer, PlanReport};
use bellows_plan::Options;
use std::net::IpAddr;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

struct Server {
    observer: Observer,
    options: Arc<Options>,
    planning_words: Vec<String>,
    is_on_loopback: bool,
    /// One document is made at a time, so that readers cannot starve the planner.
    turn: Arc<Semaphore>,
}

type Render = fn(&Server, &PlanReport, &mut Vec<u8>) -> std::io::Result<()>;

const DOCUMENTS: [(&str, &str, Render); 3] = [
    ("/", "text/html; charset=utf-8", |_, it, out| bellows_explain::page::write(&it.plan, &it.world, out)),
    ("/plan.json", "application/json", |_, it, out| output::json(&it.plan, out)),
    ("/snapshot.json", "application/json", |server, it, out| {
        bellows_explain::saved::write(&observation::situation(it, server.options.clone()), &server.planning_words, out)
    }),
];

pub async fn serve(flags: &Flags, options: Arc<Options>, observer: Observer) -> Result<(), Failure> {
    let Some(given) = &flags.process.report_address else { return Ok(()) };
    let failed = |error: std::io::Error| Failure::Other(format!("--report-address={given}: {error}"));
    let address = if given.starts_with(':') { format!("127.0.0.1{given}") } else { given.clone() };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    tracing::info!("serving the report at http://{address}/");
    let server = Arc::new(Server {
        observer,
        options,
        planning_words: flags.planning_words.clone(),
        is_on_loopback: address.ip().is_loopback(),
        turn: Arc::new(Semaphore::new(1)),
    });
    let routes = DOCUMENTS.into_iter().fold(Router::new(), |routes, (path, media_type, render)| {
        let server = server.clone();
        routes.route(path, get(move |headers: HeaderMap| respond(server, headers, media_type, render)))
    });
    actix::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// A web page can point a name of its own at loopback, and would then be allowed to read the answer.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|it| {
        it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

async fn respond(server: Arc<Server>, headers: HeaderMap, media_type: &'static str, render: Render) -> Response {
    if server.is_on_loopback && !names_loopback(&headers) {
        return (StatusCode::FORBIDDEN, "ask for this page as localhost").into_response();
    }
    let turn = server.turn.clone().acquire_owned().await;
    let is_leading = server.observer.status().await.leading_for.is_some();
    let Some(outlook) = server.observer.latest().filter(|_| is_leading) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "this replica has no plan: it is starting, or is a standby")
            .into_response();
    };
    let body = tokio::task::spawn_blocking(move || {
        let (_turn, mut body) = (turn, Vec::new());
        render(&server, &outlook, &mut body).map(|()| body)
    });
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match body.await {
        Ok(Ok(body)) => (headers, body).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
