//! Jobs in the simulation. jq runs in its real child processes, so a run that folds follows its seed only loosely.

mod clock_steps;
mod crashes;
mod faults;
mod growth;
mod log_failures;
mod model;
mod ordering;
mod timeouts;

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::Cluster;
use crate::job::payload::{Format, Payload};
use crate::job::{Batch, Filter, JobView, Key, Name, NewJob, Options, Order, Paging};
use crate::job_ops::{Jobs, TakeStream};

const QUEUES: usize = 5;
/// The most items that fold into one job.
const BATCH_MAX: usize = 4;

fn queue(number: usize) -> Name {
    Name::new(&format!("q{number}")).unwrap()
}

/// A job whose payload is a list of one numbered item, so that folds can be followed.
fn job(queue: Name, item: u32, key: Option<Key>) -> NewJob {
    let payload = Payload::from_stored(Format::Json, format!("[{item}]").as_bytes());
    let options = Options { key, ..Options::default() }.shared();
    NewJob { kind: queue.clone(), queue, payload, priority: 0, ready_at: None, options }
}

fn batch(key: usize) -> Key {
    let when = format!("($existing + $new) | length <= {BATCH_MAX}").into();
    Key::Batch(Batch { key: key.to_string(), when, fold: "$existing + $new".into() })
}

fn items(job: &JobView) -> Vec<u32> {
    serde_json::from_slice(job.payload.as_bytes()).unwrap()
}

/// In order of id.
async fn list(jobs: &Jobs, filter: Filter) -> Vec<JobView> {
    let page =
        jobs.queries.list_jobs(filter, Paging { from: None, order: Order::Ascending, limit: 2000 }).await.unwrap();
    assert!(!page.more);
    page.items
}

/// Reads `stream` for `duration_ms` without reporting, and returns the jobs that it was sent.
fn read_stream(cluster: &mut Cluster<'_>, stream: &mut TakeStream, duration_ms: usize) -> Vec<JobView> {
    let mut jobs = Vec::new();
    for _ in 0..duration_ms / 100 {
        cluster.settle();
        while let Poll::Ready(next) = stream.poll_next(&mut Context::from_waker(Waker::noop())) {
            jobs.push(next.expect("the stream stays open"));
        }
        cluster.advance(Duration::from_millis(100));
    }
    cluster.settle();
    jobs
}

impl Cluster<'_> {
    fn any_jobs(&mut self) -> Jobs {
        Jobs::new(self.cores[self.random.usize(..self.cores.len())].clone())
    }

    /// Steps until `is_done`, letting a millisecond pass whenever nothing else can happen.
    fn run_until(&mut self, mut is_done: impl FnMut() -> bool) {
        let started = Instant::now();
        while !is_done() {
            if !self.step() {
                assert!(started.elapsed() < Duration::from_secs(30), "the cluster is stuck");
                // A jq process may be at work.
                std::thread::sleep(Duration::from_micros(50));
                self.advance(Duration::from_millis(1));
            }
        }
    }

    /// Runs operations from any one core, to their end.
    fn with_jobs<T: 'static>(&mut self, operate: impl AsyncFnOnce(Jobs) -> T + 'static) -> T {
        let jobs = self.any_jobs();
        let result = self.spawn(async move { operate(jobs).await });
        self.run_until(|| result.borrow().is_some());
        result.take().unwrap()
    }

    fn all_jobs(&mut self) -> Vec<JobView> {
        self.with_jobs(async |jobs| list(&jobs, Filter::default()).await)
    }

    /// Lets time pass until all that has been written is synced.
    fn sync_all(&mut self) {
        self.settle();
        self.advance(self.cores[0].get_config().storage.sync_interval);
        self.settle();
    }

    /// Removes everything, and checks that no claim, lease, forwarding address or byte is left behind.
    fn assert_no_leaks(&mut self) {
        self.with_jobs(async |jobs| jobs.queues.reset_all().await.unwrap());
        self.settle();
        for core in &self.cores {
            assert_eq!(core.with_jobs(|jobs, _| jobs.measure_state_size()), 0);
        }
    }
}
