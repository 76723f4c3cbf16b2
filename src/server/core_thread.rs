//! One shard's thread: its event loop, the tasks that it starts with, and the server's control commands.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures_lite::FutureExt;

use super::threads;
use crate::config::Config;
use crate::job_ops::{drain_jobs, spawn_job_timers};
use crate::layout::CoreId;
use crate::log::Store;
use crate::net::{self, ConnectionBalancer, IncomingConnection, Listener, Service};
use crate::rpc::Mailbox;
use crate::runtime::{BackendSelector, Executor, RuntimeError, Tasks};
use crate::service::{AdminRequest, ShardMessage, Shared};
use crate::shard::{CheckpointCoordinator, Core, RecoveredState, run_sync_task};

const SHRINK_INTERVAL: Duration = Duration::from_secs(1);
/// How long connections have to close once their unwritten replies are discarded.
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

/// All that a shard's thread is started with.
pub struct ShardLaunch {
    pub id: CoreId,
    pub cpu: Option<usize>,
    pub config: Arc<Config>,
    pub shared: Arc<Shared>,
    pub backend_selector: Arc<BackendSelector>,
    pub recovered: RecoveredState,
    pub store: Option<Store>,
    pub listeners: Vec<Listener>,
    pub balancer: Arc<ConnectionBalancer>,
    pub connections: flume::Receiver<IncomingConnection>,
    /// The thread ends when this is disconnected.
    pub requests: flume::Receiver<ControlRequest>,
    pub ready: flume::Sender<Result<(), RuntimeError>>,
}

pub struct ControlRequest {
    pub command: ControlCommand,
    /// Dropped when the command has been executed.
    pub _completion: flume::Sender<()>,
}

#[derive(Clone)]
pub enum ControlCommand {
    Ping,
    /// Every shard is running, so connections may be accepted.
    Serve,
    Reconfigure(Arc<Config>),
    /// The first step of a stop, while connections are still served.
    FinishWork,
    CloseConnections,
    SyncLog,
    #[cfg(test)]
    Panic,
}

impl ShardLaunch {
    pub fn run_shard(self, mut mailbox: Mailbox<'_, ShardMessage>) -> io::Result<()> {
        // These start before this thread is pinned, so that they may run on any CPU.
        let spawn_sync_worker = || threads::spawn_worker(&format!("sync-{}", self.id.index()));
        let (sync_worker, sync_thread) = self.recovered.wal.is_some().then(spawn_sync_worker).unzip();
        let (checkpoint_worker, checkpoint_thread) =
            self.store.is_some().then(|| threads::spawn_worker("checkpoint")).unzip();

        let executor = match Executor::new(self.cpu, &self.backend_selector) {
            Ok(executor) => executor,
            Err(error) => return self.ready.send(Err(error)).map_err(io::Error::other),
        };
        tracing::debug!(core = self.id.index(), io_backend = crate::runtime::get_io_backend(), "core started");
        let (backup_sender, backup_requests) = flume::unbounded();
        let core = Core::new(self.id, self.config, self.shared, self.recovered, backup_sender);
        spawn_job_timers(&core);
        sync_worker.into_iter().for_each(|worker| core.spawn_task(run_sync_task(core.clone(), worker)));
        let create_coordinator = |(worker, store)| CheckpointCoordinator::new(core.clone(), worker, store);
        let checkpoints = checkpoint_worker.zip(self.store).map(create_coordinator);
        checkpoints.map(|it| it.run_checkpoints(backup_requests)).into_iter().for_each(|task| core.spawn_task(task));
        core.spawn_task(serve_connections(core.clone(), self.connections));
        core.spawn_task(shrink_periodically(core.clone()));
        let (listeners, balancer, has_stopped) = (self.listeners, self.balancer, Rc::new(Cell::new(false)));
        let controller = ShardController { core: core.clone(), listeners, acceptors: Tasks::default(), balancer };
        core.spawn_task(controller.execute_requests(self.requests, has_stopped.clone()));
        _ = self.ready.send(Ok(()));

        let run_iteration = |waker: &Waker| (!has_stopped.get()).then(|| core.run_iteration(&mut mailbox, waker));
        // Unwinding any further would drop the executor under its tasks.
        threads::or_exit(|| executor.run(core.get_config().server.spin, run_iteration));
        core.drop_unstarted_tasks();
        for thread in sync_thread.into_iter().chain(checkpoint_thread) {
            thread.join().expect("a panic ends the process");
        }
        core.close_log()
    }
}

async fn serve_connections(core: Core, connections: flume::Receiver<IncomingConnection>) {
    while let Ok(incoming) = connections.recv_async().await {
        match incoming.service {
            Service::Text => core.spawn_task(net::serve_connection(core.clone(), incoming)),
            Service::Http => core.spawn_task(crate::http::serve(core.clone(), incoming)),
        }
    }
}

/// Returns memory that is no longer needed to the system.
async fn shrink_periodically(core: Core) {
    loop {
        core.sleep(SHRINK_INTERVAL).await;
        core.shrink_buffers();
        net::release_spare_buffer();
        // The allocator returns pages only while it is being called, which an idle shard does not do.
        #[cfg(feature = "cli")]
        mimalloc::collect(false);
    }
}

/// Executes the server's control commands on one shard.
struct ShardController {
    core: Core,
    listeners: Vec<Listener>,
    acceptors: Tasks,
    balancer: Arc<ConnectionBalancer>,
}

impl ShardController {
    async fn execute_requests(mut self, requests: flume::Receiver<ControlRequest>, has_stopped: Rc<Cell<bool>>) {
        while let Ok(request) = requests.recv_async().await {
            match &request.command {
                ControlCommand::Ping => {}
                ControlCommand::Serve => {
                    for listener in self.listeners.drain(..) {
                        self.acceptors.spawn(Box::pin(net::accept(self.core.clone(), listener, self.balancer.clone())));
                    }
                }
                ControlCommand::Reconfigure(config) => self.core.apply_config(config.clone()),
                ControlCommand::FinishWork => drain_jobs(&self.core).await,
                ControlCommand::CloseConnections => self.close_connections().await,
                ControlCommand::SyncLog => _ = self.core.call_shard(self.core.get_id(), AdminRequest::SyncLog).await,
                #[cfg(test)]
                ControlCommand::Panic => assert_ne!(self.core.get_id(), CoreId(1), "told to panic"),
            }
        }
        has_stopped.set(true);
        self.core.request_iteration();
    }

    /// Lets clients read their replies for the grace period, and then disconnects those that have not.
    async fn close_connections(&self) {
        self.acceptors.stop().await;
        for (is_abrupt, timeout) in [(false, self.core.get_config().server.shutdown_grace), (true, ABORT_TIMEOUT)] {
            self.core.stop_sessions(is_abrupt);
            self.balancer.wait_until_drained().or(self.core.sleep(timeout)).await;
        }
    }
}
