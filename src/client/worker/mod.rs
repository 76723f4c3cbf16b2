//! Running jobs.

mod execution;
mod report;
mod router;
mod worker_loop;

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

pub use self::router::Router;
use self::worker_loop::WorkerLoop;
use super::{Client, Failure, Job, Result};

/// What a [`Worker`] does with a job: an async function or closure of a [`Job`], or a [`Router`].
pub trait Handler: Send + Sync + 'static {
    /// Runs one job. `Ok` completes it; `Err` or a panic fails it.
    fn handle(&self, job: Job) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The worker calls this for every job, since a patch can add a timeout. `expiry` completes when the job times out.
    ///
    /// By default, this cancels [`handle`](Self::handle) then. Override it to shut the work down gracefully: the job
    /// keeps its concurrency slot until this returns, or until this is cancelled, 6 s after its retry reaches this worker.
    fn handle_with_timeout(
        &self,
        job: Job,
        expiry: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        futures_lite::future::or(self.handle(job), async {
            expiry.await;
            Err(Failure::new("the handler was cancelled at the job's timeout").error_type("Timeout"))
        })
    }
}

impl<F, Running> Handler for F
where
    F: Fn(Job) -> Running + Send + Sync + 'static,
    Running: Future<Output = Result<(), Failure>> + Send,
{
    fn handle(&self, job: Job) -> impl Future<Output = Result<(), Failure>> + Send {
        self(job)
    }
}

/// Takes jobs, runs each in a task of its own, and reports how they ended.
///
/// It outlasts a lost connection or a restarted server. The jobs that it held then are delivered again, so a handler
/// must bear being run twice. It logs through [`tracing`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = ringpost::Server::start(ringpost::config::Config::ephemeral())?;
/// # let client = ringpost::Client::connect(server.addr()).await?;
/// use ringpost::Worker;
/// use ringpost::client::{Failure, Job, NewJob};
///
/// async fn greet(job: Job) -> Result<(), Failure> {
///     println!("Hello, {}", job.payload::<String>()?);
///     Ok(())
/// }
///
/// client.enqueue(&NewJob::new("mail", "greet", "Ada")?).await?;
/// let worker = Worker::new(&client, greet).queues(["mail"]).concurrency(10);
/// let handle = worker.handle();
/// let running = tokio::spawn(worker.run());
/// # while client.jobs().count().await? > 0 {}
///
/// handle.stop();
/// running.await??;
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<H> {
    client: Client,
    handler: Arc<H>,
    queues: Vec<String>,
    concurrency: usize,
    prefetch: usize,
    orders: watch::Sender<Order>,
}

/// Ends a [`Worker`] from elsewhere, even before it has begun.
#[derive(Clone, Debug)]
pub struct WorkerHandle(watch::Sender<Order>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Work,
    Stop,
    Kill,
}

impl<H: Handler> Worker<H> {
    /// A worker for every queue, which runs one job at a time.
    pub fn new(client: &Client, handler: H) -> Self {
        let orders = watch::Sender::new(Order::Work);
        Self {
            client: client.clone(),
            handler: Arc::new(handler),
            queues: Vec::new(),
            concurrency: 1,
            prefetch: 0,
            orders,
        }
    }

    /// Takes only from these queues. None means all.
    pub fn queues(self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { queues: queues.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many jobs may run at once: at least 1.
    pub fn concurrency(self, jobs: usize) -> Self {
        Self { concurrency: jobs.max(1), ..self }
    }

    /// How many jobs it may hold, running or waiting to: at least its concurrency, which is the default.
    ///
    /// More speeds up short jobs. But a waiting job is kept from other workers.
    pub fn prefetch(self, jobs: usize) -> Self {
        Self { prefetch: jobs, ..self }
    }

    /// A handle with which to stop or kill it.
    pub fn handle(&self) -> WorkerHandle {
        WorkerHandle(self.orders.clone())
    }

    /// Works until stopped or killed. Dropping the future kills it.
    ///
    /// It fails only on what waiting cannot cure, such as a bad queue name or a refused token, and lets its running
    /// handlers finish first.
    pub async fn run(self) -> Result<()> {
        WorkerLoop::new(&self)?.run().await
    }
}

impl WorkerHandle {
    /// Starts no more jobs. [`Worker::run`] returns once the running ones have ended and been reported.
    pub fn stop(&self) {
        self.give(Order::Stop);
    }

    /// Cancels the running handlers at their next `await`, and reports nothing more. The server gives their jobs to
    /// another worker.
    pub fn kill(&self) {
        self.give(Order::Kill);
    }

    fn give(&self, order: Order) {
        self.0.send_modify(|standing| *standing = order.max(*standing));
    }
}

impl<H> fmt::Debug for Worker<H> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut worker = formatter.debug_struct("Worker");
        worker.field("queues", &self.queues).field("concurrency", &self.concurrency).finish_non_exhaustive()
    }
}
