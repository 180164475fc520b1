//! An Auto Scaling endpoint that can fail in the ways that moto cannot. Like upstream's smallest
//! policy, it denies every other action, unless it has been given an answer for it.

mod scaling;

pub use scaling::{Group, Instance};

use axum::extract::Request;
use axum::http::StatusCode;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// SQS holds a poll until it has a message. An answer at once would make its reader spin.
const LONG_POLL: Duration = Duration::from_millis(200);

/// A call in the JSON protocol has its whole body under `json`.
pub type Parameters = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The call works, so that a later one can be made to fail.
    None,
    Throttle,
    Deny,
    /// The call takes effect, and is never answered.
    Hang,
    /// The call takes effect, and the answer is a 500.
    Internal,
    /// The answer to a repeated `LaunchInstances` whose first call has yet to end.
    StillRunning,
}

#[derive(Default)]
pub struct Account {
    pub groups: BTreeMap<String, Group>,
    /// While it is set, reads show this in place of `groups`, as if they lagged.
    pub stale: Option<BTreeMap<String, Group>>,
    /// By action: the faults of its next calls, one for each.
    pub faults: BTreeMap<&'static str, VecDeque<Fault>>,
    /// By action: the body to answer with.
    pub answers: BTreeMap<&'static str, String>,
    /// Upstream's policy does not allow `SetInstanceProtection`.
    pub allows_protection: bool,
    pub calls: Vec<(String, Parameters)>,
}

#[derive(Clone)]
pub struct FakeAws {
    pub url: String,
    account: Arc<Mutex<Account>>,
}

fn error(status: StatusCode, code: &str) -> (StatusCode, String) {
    // Auto Scaling reads the first form and EC2 the second.
    let error = format!("<Error><Code>{code}</Code><Message>{code} for this call</Message></Error>");
    (status, format!("<ErrorResponse>{error}<Errors>{error}</Errors></ErrorResponse>"))
}

impl FakeAws {
    pub async fn start(groups: impl IntoIterator<Item = (&'static str, Group)>) -> anyhow::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let account = Account {
            groups: groups.into_iter().map(|(name, group)| (name.into(), group)).collect(),
            ..Account::default()
        };
        let this = Self { url: format!("http://{}", listener.local_addr()?), account: Arc::new(Mutex::new(account)) };
        let server = this.clone();
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async move |request| server.answer(request).await))
                .into_future(),
        );
        Ok(this)
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn calls(&self, action: &str) -> Vec<Parameters> {
        self.account()
            .calls
            .iter()
            .filter(|(name, _)| name == action)
            .map(|(_, parameters)| parameters.clone())
            .collect()
    }

    async fn answer(&self, request: Request) -> (StatusCode, String) {
        let target = request
            .headers()
            .get("x-amz-target")
            .and_then(|header| Some(header.to_str().ok()?.rsplit('.').next()?.to_owned()));
        let body = axum::body::to_bytes(request.into_body(), 1 << 20).await.unwrap_or_default();
        let mut parameters: Parameters = form_urlencoded::parse(&body).into_owned().collect();
        if target.is_some() {
            parameters = [("json".into(), String::from_utf8_lossy(&body).into())].into();
        }
        let action = target.or(parameters.get("Action").cloned()).unwrap_or("DescribeNodegroup".into());
        if action == "ReceiveMessage" {
            tokio::time::sleep(LONG_POLL).await;
        }
        let (fault, answer) = {
            let account = &mut *self.account();
            account.calls.push((action.clone(), parameters.clone()));
            let fault = account.faults.get_mut(action.as_str()).and_then(VecDeque::pop_front);
            let answer = match fault {
                Some(Fault::Throttle) if action == "DescribeNodegroup" => {
                    return (StatusCode::TOO_MANY_REQUESTS, "{}".into());
                }
                Some(Fault::Throttle) => return error(StatusCode::BAD_REQUEST, "Throttling"),
                Some(Fault::StillRunning) => {
                    return error(StatusCode::INTERNAL_SERVER_ERROR, "IdempotentCallInProgress");
                }
                Some(Fault::Deny) => None,
                _ => account.answers.get(action.as_str()).cloned().or_else(|| account.perform(&action, &parameters)),
            };
            (fault, answer)
        };
        match fault {
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Internal) => return error(StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure"),
            _ => {}
        }
        answer.map_or_else(|| error(StatusCode::FORBIDDEN, "AccessDenied"), |body| (StatusCode::OK, body))
    }
}
