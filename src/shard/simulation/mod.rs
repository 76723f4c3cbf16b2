//! A whole server but for its sockets, on one thread: real cores, mailboxes, log and recovery, over a disk that can
//! crash and a clock that moves by hand. One seed decides what runs next at every step.

mod client;
mod disk;
mod jobs;
mod ordering;
mod queues;
mod wal;

use std::cell::RefCell;
use std::future::Future;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;

pub use self::disk::{Crash, SimulatedDisk};
use super::{CheckpointCoordinator, Core, RecoveredState, run_sync_task};
use crate::clock::Clock;
use crate::config::Config;
use crate::jq::Jq;
use crate::layout::Layout;
use crate::log::{LogError, Store};
use crate::rpc::{Channels, Mailbox};
use crate::runtime::BlockingWorker;
use crate::service::{ShardMessage, Shared};

/// `SIMULATION_SEEDS` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SIMULATION_SEEDS").map_or(60, |count| count.parse().unwrap())
}

pub struct ManualClock(Mutex<(Instant, Duration)>);

impl ManualClock {
    /// Moves the wall clock alone, as an operator or a time service might.
    pub fn set_wall(&self, wall: Duration) {
        self.0.lock().unwrap().1 = wall;
    }

    pub fn advance(&self, by: Duration) {
        let mut times = self.0.lock().unwrap();
        *times = (times.0 + by, times.1 + by);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        self.0.lock().unwrap().0
    }

    fn wall(&self) -> Duration {
        self.0.lock().unwrap().1
    }
}

/// What outlasts a server.
pub struct World {
    pub random: fastrand::Rng,
    pub config: Config,
    pub disk: Arc<SimulatedDisk>,
    pub clock: Arc<ManualClock>,
    jq: Jq,
}

impl World {
    pub fn new(seed: u64) -> World {
        // The files' salts come from the thread's own generator.
        fastrand::seed(seed);
        let mut config = Config::default();
        (config.server.cores, config.server.mailbox_capacity, config.storage.checkpoint_garbage) = (2, 1, 500);
        World {
            random: fastrand::Rng::with_seed(seed),
            disk: Arc::default(),
            clock: Arc::new(ManualClock(Mutex::new((Instant::now(), Duration::from_secs(1_800_000_000))))),
            jq: Jq::start((&config.jobs).into()).unwrap(),
            config,
        }
    }

    /// Recovers the disk, and lets `live` drive a server on it. Whatever is running when it returns just stops.
    pub fn run_server<R>(&mut self, live: impl FnOnce(&mut Cluster<'_>) -> R) -> Result<R, LogError> {
        let (layout, config) = (Layout::new(self.config.server.cores), Arc::new(self.config.clone()));
        // Exercises recovery both in one pass and in two.
        let single_pass_bytes_max = if layout.core_count().is_multiple_of(2) { 0 } else { usize::MAX };
        let (store, recovered, logs) = Store::open(self.disk.clone(), layout, single_pass_bytes_max, &mut |_, _| ())?;
        let shared = Shared::new(layout, self.clock.clone(), self.jq.clone(), BlockingWorker::new().0);
        let mut channels = Channels::new(shared.interconnect.clone());
        let (backup_sender, backups) = flume::unbounded();
        let start = |(id, inherited)| Core::new(id, config.clone(), shared.clone(), inherited, backup_sender.clone());
        let mut cluster = Cluster {
            cores: layout
                .cores()
                .zip(RecoveredState::partition_by_shard(recovered, logs, &config))
                .map(start)
                .collect(),
            mailboxes: channels
                .split_mailboxes(config.server.mailbox_capacity)
                .into_iter()
                .map(|it| (it, Signal::raised()))
                .collect(),
            tasks: Vec::new(),
            blocking_tasks: Vec::new(),
            random: self.random.fork(),
            clock: self.clock.clone(),
            is_disk_stalled: false,
            descheduled: None,
        };
        for core in cluster.cores.clone() {
            crate::job_ops::spawn_job_timers(&core);
            core.spawn_task(run_sync_task(core.clone(), cluster.create_worker()));
        }
        let first = cluster.cores[CheckpointCoordinator::SHARD.index()].clone();
        first.spawn_task(
            CheckpointCoordinator::new(first.clone(), cluster.create_worker(), store).run_checkpoints(backups),
        );
        Ok(live(&mut cluster))
    }

    /// Leaves the disk as a crash would: at the moment that it was set to crash, if that has come, or else now.
    pub fn crash(&mut self, crash: Crash) {
        self.disk = Arc::new(self.disk.after(crash, &mut self.random));
    }
}

struct Signal(AtomicBool);

impl Signal {
    fn raised() -> Arc<Signal> {
        Arc::new(Signal(true.into()))
    }

    fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Lowers the signal, and gives a waker that raises it.
    fn rearm(self: &Arc<Self>) -> Waker {
        self.0.store(false, Ordering::SeqCst);
        self.clone().into()
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

pub struct Cluster<'channels> {
    pub cores: Vec<Core>,
    mailboxes: Vec<(Mailbox<'channels, ShardMessage>, Arc<Signal>)>,
    tasks: Vec<(BoxedLocal<()>, Arc<Signal>)>,
    blocking_tasks: Vec<flume::Receiver<Box<dyn FnOnce() + Send>>>,
    pub random: fastrand::Rng,
    clock: Arc<ManualClock>,
    /// No sync, and no step of a checkpoint, ends while this is set.
    pub is_disk_stalled: bool,
    /// This core takes no turns, as if the kernel had given its CPU to another thread.
    pub descheduled: Option<usize>,
}

#[derive(Clone, Copy)]
enum Ready {
    Turn(usize),
    Task(usize),
    BlockingTask(usize),
}

impl Cluster<'_> {
    fn create_worker(&mut self) -> BlockingWorker {
        let (worker, blocking_tasks) = BlockingWorker::new();
        self.blocking_tasks.push(blocking_tasks);
        worker
    }

    /// Starts a task, whose result is in the cell once it has ended.
    pub fn spawn<T: 'static>(&mut self, task: impl Future<Output = T> + 'static) -> Rc<RefCell<Option<T>>> {
        let result = Rc::new(RefCell::new(None));
        let filled = result.clone();
        self.tasks.push((async move { drop(filled.replace(Some(task.await))) }.boxed_local(), Signal::raised()));
        result
    }

    /// Runs one of the things that are ready, and says whether there was any.
    pub fn step(&mut self) -> bool {
        let running = (0..self.cores.len()).filter(|&core| self.descheduled != Some(core));
        let turns = running.filter(|&core| self.mailboxes[core].1.is_raised()).map(Ready::Turn);
        let tasks = (0..self.tasks.len()).filter(|&task| self.tasks[task].1.is_raised()).map(Ready::Task);
        let blocking_tasks = (0..self.blocking_tasks.len())
            .filter(|&worker| !self.is_disk_stalled && !self.blocking_tasks[worker].is_empty());
        let ready: Vec<_> = turns.chain(tasks).chain(blocking_tasks.map(Ready::BlockingTask)).collect();
        match self.random.choice(ready) {
            Some(Ready::Turn(core)) => {
                let (mailbox, signal) = &mut self.mailboxes[core];
                let turn = self.cores[core].run_iteration(mailbox, &signal.rearm());
                self.tasks.extend(turn.new_tasks.into_iter().map(|task| (task, Signal::raised())));
            }
            Some(Ready::Task(index)) => {
                let (task, signal) = &mut self.tasks[index];
                if task.poll(&mut Context::from_waker(&signal.rearm())).is_ready() {
                    drop(self.tasks.swap_remove(index));
                }
            }
            Some(Ready::BlockingTask(worker)) => self.blocking_tasks[worker].recv().unwrap()(),
            None => return false,
        }
        true
    }

    /// Runs until nothing more can happen without time passing.
    pub fn settle(&mut self) {
        while self.step() {}
    }

    pub fn advance(&mut self, by: Duration) {
        self.clock.advance(by);
        self.cores.iter().for_each(Core::request_iteration);
    }

    /// Runs a task to its end, which must not need time to pass.
    pub fn finish<T: 'static>(&mut self, task: impl Future<Output = T> + 'static) -> T {
        let result = self.spawn(task);
        while result.borrow().is_none() {
            assert!(self.step(), "the task is stuck");
        }
        result.take().unwrap()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.tasks.clear();
        self.cores.iter().for_each(Core::drop_unstarted_tasks);
    }
}
