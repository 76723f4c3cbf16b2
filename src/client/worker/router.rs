//! Picking a handler by a job's type.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use futures_lite::future::Boxed;
use serde::de::DeserializeOwned;

use super::Handler;
use crate::client::{Failure, Job};

type Route = Arc<dyn Fn(Job) -> Boxed<Result<(), Failure>> + Send + Sync>;

/// A [`Handler`] that passes each job to the route for its type.
///
/// A type with no route and no fallback, or a payload that does not fit its route, is an ordinary failure: the job is
/// retried, perhaps by a newer worker.
///
/// ```
/// use ringpost::client::{Failure, Job};
///
/// let router = ringpost::Router::new()
///     .route("resize", async |(width, height): (u32, u32), job| {
///         println!("job {} is {width} by {height}", job.id);
///         Ok(())
///     })
///     .fallback(async |job: Job| Err(Failure::new(format!("{} is retired", job.kind)).permanent()));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Router {
    routes: HashMap<String, Route>,
    fallback: Option<Route>,
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Handles the jobs of one type, in place of any earlier route for it. The handler gets the payload and the job.
    pub fn route<Payload, Running>(
        mut self,
        kind: impl Into<String>,
        handler: impl Fn(Payload, Job) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Payload: DeserializeOwned,
        Running: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let route: Route = Arc::new(move |job| {
            let running = job.payload().map(|payload| handler(payload, job));
            Box::pin(async { running?.await })
        });
        self.routes.insert(kind.into(), route);
        self
    }

    /// Handles the jobs that no route does, in place of any earlier fallback. It may be another router.
    pub fn fallback(self, handler: impl Handler) -> Self {
        let handler = Arc::new(handler);
        let fallback: Route = Arc::new(move |job| {
            let handler = Arc::clone(&handler);
            Box::pin(async move { handler.handle(job).await })
        });
        Self { fallback: Some(fallback), ..self }
    }
}

impl Handler for Router {
    async fn handle(&self, job: Job) -> Result<(), Failure> {
        match self.routes.get(&job.kind).or(self.fallback.as_ref()) {
            Some(route) => route(job).await,
            None => {
                Err(Failure::new(format!("no route for the job type {:?}", job.kind)).error_type("unknown job type"))
            }
        }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Router").field("routes", &self.routes.keys()).finish_non_exhaustive()
    }
}
