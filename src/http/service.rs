//! From a request to its response: route, admit, negotiate, and run.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CACHE_CONTROL, CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Version};

use super::activity::{Activity, reserve_head};
use super::body::{self, WholeBody};
use super::media::{BODIES, STREAMS};
use super::response::{self, Response};
use super::take::TakeBody;
use super::{Refusal, Route, dashboard, metrics};
use crate::api::{self, Call, Operation, TakeQuery};
use crate::config::HttpConfig;
use crate::job::payload::Format;
use crate::job_ops::{Jobs, TakeStream};
use crate::log::Health;
use crate::memory::UNCOUNTED_REPLY_BYTES_MAX;
use crate::net::Transport;
use crate::shard::Core;

/// The level of Zizq's API that is served in full. Level 0.7 adds budgets.
const API_LEVEL: &str = "0.6.1";
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves the requests of one connection.
pub struct Service {
    pub core: Core,
    pub transport: Rc<Transport>,
    pub jobs: Jobs,
    pub config: HttpConfig,
    pub activity: Activity,
}

impl Service {
    pub async fn respond(&self, request: hyper::Request<Incoming>) -> Response {
        let _busy = self.activity.busy();
        let (head, body) = request.into_parts();
        let format = BODIES.accepted(&head.headers);
        let outcome = self.dispatch(&head, body, format).await;
        let mut response = outcome.unwrap_or_else(|refusal| refusal.into_response(format.unwrap_or(Format::Json)));
        if head.method == Method::HEAD {
            *response.body_mut() = Either::Left(Full::default());
        }
        response
    }

    async fn dispatch(&self, head: &Parts, body: Incoming, format: Option<Format>) -> Result<Response, Refusal> {
        let route = self.admit(head)?;
        // The head is held for as long as the client takes to send the body.
        let held_bytes = if body.is_end_stream() { 0 } else { count_head_bytes(head) };
        let _reservation = reserve_head(self.core.get_memory(), held_bytes)?;
        let format = || format.ok_or_else(|| Refusal::not_acceptable(BODIES.names()));
        match route {
            Route::Api(operation) => {
                let started = self.core.get_now();
                let response = self.call(&operation, head, body, format()?).await;
                self.core.with_stats(|stats| stats.record_http_request(self.core.get_now() - started));
                response
            }
            Route::Take => {
                self.check_no_fields(head, body).await?;
                self.take(head)
            }
            Route::Reset => {
                self.check_no_fields(head, body).await?;
                self.reset(head).await
            }
            Route::Health => self.health(format()?).await,
            Route::Ready => self.check_readiness(format()?).await,
            Route::Version => Ok(version(format()?)),
            Route::Metrics => Ok(metrics::scrape(&self.core, &self.jobs).await),
            Route::Asset(asset) => Ok(asset.response()),
            Route::Overview => Ok(dashboard::overview(&self.core, &self.jobs).await),
            Route::Listing(subject) => {
                Ok(dashboard::listing(&self.core, subject, head.uri.query().unwrap_or_default()).await)
            }
        }
    }

    async fn call(
        &self,
        operation: &Operation,
        head: &Parts,
        body: Incoming,
        reply: Format,
    ) -> Result<Response, Refusal> {
        let format = match BODIES.sent(&head.headers) {
            None if operation.reads_body() => return Err(Refusal::unsupported_type(BODIES.names())),
            format => format.unwrap_or(Format::Json),
        };
        // As in Zizq, a read with no filters accepts a body of a type that the API does not use.
        let is_ignored =
            head.method == Method::GET && !operation.refuses_body() && BODIES.sent(&head.headers).is_none();
        let whole = match is_ignored {
            true => WholeBody::default(),
            false => body::read_body(&self.core, &self.config, Some(operation), format, body).await?,
        };
        let query = head.uri.query().unwrap_or_default();
        let call = Call { operation, query, body: &whole.bytes, body_format: format, reply_format: reply };
        match call.run(&self.jobs).await? {
            // Only a read can still be refused.
            api::Answer::Ok(body) if body.len() > UNCOUNTED_REPLY_BYTES_MAX && head.method == Method::GET => {
                let reservation = self.core.get_memory().try_reserve_buffer(body.len());
                let body = reservation.ok_or_else(Refusal::out_of_memory)?.attach_to(body);
                Ok(response::with_body(StatusCode::OK, BODIES.name_of(reply), body))
            }
            answer => Ok(response::answered(answer, reply)),
        }
    }

    /// Reads only a body of declared length, as a take's client may leave its request stream open.
    async fn check_no_fields(&self, head: &Parts, body: Incoming) -> Result<(), Refusal> {
        if body.size_hint().lower() == 0 {
            return Ok(());
        }
        let format = BODIES.sent(&head.headers).unwrap_or(Format::Json);
        let whole = body::read_body(&self.core, &self.config, None, format, body).await?;
        Ok(api::check_no_fields(api::Body { format, bytes: &whole.bytes })?)
    }

    fn take(&self, head: &Parts) -> Result<Response, Refusal> {
        let format = STREAMS.accepted(&head.headers).ok_or_else(|| Refusal::not_acceptable(STREAMS.names()))?;
        let TakeQuery { queues, prefetch } = TakeQuery::parse(head.uri.query().unwrap_or_default())?;
        let stream = TakeStream::new(&self.jobs.context, queues, prefetch)?;
        let body = TakeBody::new(&self.core, stream, format, self.activity.start_take_stream());
        let mut response = response::with_body(StatusCode::OK, STREAMS.name_of(format), "");
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // Without this, nginx holds jobs back until its buffer is full.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        if head.version < Version::HTTP_2 {
            // The connection's input is discarded from here on, to detect its end.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response.map(|_| Either::Right(Box::new(body))))
    }

    async fn reset(&self, head: &Parts) -> Result<Response, Refusal> {
        if !self.config.allow_reset {
            return Err(Refusal::forbidden("a reset deletes every job, so it needs the setting http.allow_reset"));
        }
        api::check_no_parameters(head.uri.query().unwrap_or_default())?;
        self.jobs.queues.reset_all().await?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    /// OK only once every core has answered, just now.
    async fn health(&self, format: Format) -> Result<Response, Refusal> {
        self.jobs.context.check_running()?;
        let answered = async {
            self.core.await_barrier(self.core.get_id()).await;
            Ok(response::encoded(StatusCode::OK, format, api::object(|reply| reply.field("status", "ok"))))
        };
        let timeout = async {
            self.core.sleep(HEALTH_TIMEOUT).await;
            Err(Refusal::unavailable("a core is not answering"))
        };
        answered.or(timeout).await
    }

    /// OK only if the server is healthy and its storage accepts writes.
    async fn check_readiness(&self, format: Format) -> Result<Response, Refusal> {
        let response = self.health(format).await?;
        match self.core.get_shared().get_worst_health() {
            Health::Ok => Ok(response),
            Health::Full => Err(Refusal::unavailable("storage is full")),
            Health::Failed => Err(Refusal::unavailable("storage has failed")),
        }
    }
}

fn count_head_bytes(head: &Parts) -> usize {
    let header_bytes: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    header_bytes + head.uri.path_and_query().map_or(0, |target| target.as_str().len())
}

fn version(format: Format) -> Response {
    let version = api::object(|reply| {
        reply.field("version", API_LEVEL).field("server", "ringpost").field("server_version", env!("CARGO_PKG_VERSION"))
    });
    response::encoded(StatusCode::OK, format, version)
}
