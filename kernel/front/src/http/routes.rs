//! What each path does, and what it asks of a request first.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_admin::{Condition, Keyword};
use highbar_broker::security::Applicant;
use highbar_broker::session::LocalSession;
use highbar_broker::system::System;
use highbar_runtime::ecb::Class;
use serde::de::DeserializeOwned;

use super::limits::JOBS_MAX;
use super::request::Request;
use super::response::{JSON, Refusal, Response, Status};
use super::slots::Slot;
use super::{Server, assets, browse, guard, metrics, overview, script};

enum Route {
    Asset(Response),
    Health,
    Readiness,
    Metrics,
    Overview,
    Script,
    Browse,
}

fn route_of(request: &Request) -> Result<Route, Refusal> {
    let not_found = || Refusal::new(Status::NOT_FOUND, "no such page");
    let route = match request.path.as_str() {
        "/healthz" => Route::Health,
        "/readyz" => Route::Readiness,
        "/metrics" => Route::Metrics,
        "/api/overview" => Route::Overview,
        "/api/mqsc" => Route::Script,
        "/api/browse" => Route::Browse,
        path => Route::Asset(assets::find(path).ok_or_else(not_found)?),
    };
    let wrong_method =
        |cause, allow| Err(Refusal::new(Status::METHOD_NOT_ALLOWED, cause).with_header(allow));
    match (matches!(route, Route::Script | Route::Browse), request.method.as_str()) {
        (false, "GET" | "HEAD") => Ok(route),
        (false, _) => wrong_method("this path takes GET", "Allow: GET, HEAD"),
        (true, "POST") if request.is_json => Ok(route),
        // Another site's page cannot send that type without asking leave, which we never give.
        (true, "POST") => Err(Refusal::new(
            Status::UNSUPPORTED_MEDIA_TYPE,
            "the Content-Type must be application/json",
        )),
        (true, _) => wrong_method("this path takes POST", "Allow: POST"),
    }
}

fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal::new(Status::BAD_REQUEST, format_args!("the body is not as expected: {error}"))
    })
}

/// The body is the STATUS of DISPLAY QMSTATUS.
fn health(system: &System, passes: fn(Condition) -> bool) -> Response {
    let condition = Condition::of(system);
    let status = if passes(condition) { Status::OK } else { Status::UNAVAILABLE };
    Response::line(status, condition.keyword())
}

impl Server {
    pub(super) async fn answer(
        &self,
        request: &Request,
        body: Vec<u8>,
        applicant: Applicant,
        slot: &Slot,
    ) -> Result<Response, Refusal> {
        if self.entrance.needs_tls() && applicant.tls.is_none() {
            return Err(Refusal::new(Status::BAD_REQUEST, "this port needs TLS: use https://"));
        }
        let system = self.system.clone();
        let admit = async || {
            let security = &self.system.security;
            security.refresh_briefly().await;
            let caller = guard::admit(security, request, applicant).await?;
            slot.set_busy(true);
            Ok::<_, Refusal>(caller)
        };
        match route_of(request)? {
            Route::Asset(response) => Ok(response),
            Route::Health => Ok(match system.qmgr.media_trouble() {
                Some(word) if !system.qmgr.has_failed() => {
                    Response::line(Status::UNAVAILABLE, word)
                }
                _ => health(&system, |it| !matches!(it, Condition::Hung | Condition::Failed)),
            }),
            Route::Readiness => Ok(health(&system, |it| it == Condition::Running)),
            Route::Metrics => {
                metrics::answer(&system, &admit().await?, self.reports.take().await).await
            }
            Route::Overview => {
                let after_ms = request.parameter("after").and_then(|time| time.parse().ok());
                let (caller, permit) = (admit().await?, self.reports.take().await);
                overview::answer(&system, &caller, after_ms.unwrap_or(0), permit).await
            }
            Route::Script => {
                let (caller, asked) = (admit().await?, from_json(&body)?);
                self.run_job(async move { Ok(script::run(&system, &caller, asked).await) }).await
            }
            Route::Browse => {
                let (caller, asked) = (admit().await?, from_json(&body)?);
                let session = LocalSession::for_request(&system, caller, "web console");
                let session = session.map_err(|it| Refusal::new(Status::FORBIDDEN, it))?;
                self.run_job(async move { browse::page(&system.ecbs, &session, asked).await }).await
            }
        }
    }

    /// Runs `work` in an ECB of its own, so that the end of a connection cannot stop it half-way.
    async fn run_job(
        &self,
        work: impl Future<Output = Result<String, Refusal>> + 'static,
    ) -> Result<Response, Refusal> {
        let permit = self.jobs.try_take().ok_or_else(|| {
            let cause = format_args!("{JOBS_MAX} commands or browses are running: try again");
            Refusal::new(Status::UNAVAILABLE, cause)
        })?;
        let job = self.system.ecbs.spawn(Class::Client, "HTTP command", async move {
            let _permit = permit;
            work.await
        });
        let job = job.map_err(|limit| Refusal::new(Status::UNAVAILABLE, limit))?;
        Ok(Response::whole(JSON, job.join().await?))
    }
}
