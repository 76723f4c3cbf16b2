//! The steps of a start, in order: check, listen, recover, and give each core a thread.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::core_thread::{ControlCommand, ShardLaunch};
use super::{Server, threads};
use crate::access::{Gate, Policy, PolicyError};
use crate::clock::{Clock, SystemClock};
use crate::config::{Config, Invalid};
use crate::jq::Jq;
use crate::layout::{CoreId, Layout};
use crate::log::{Disk, Folder, LogError, Progress, Store};
use crate::net::{ConnectionBalancer, ListenError, Listener, Service};
use crate::rpc::{Channels, Interconnect};
use crate::runtime::{self, BackendSelector, RuntimeError};
use crate::service::Shared;
use crate::shard::RecoveredState;
use crate::zone::{self, LocalZoneError};

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] Invalid),
    /// A token, certificate or key cannot be used.
    #[error(transparent)]
    Credentials(#[from] PolicyError),
    /// The server's own time zone is invalid.
    #[error(transparent)]
    TimeZone(#[from] LocalZoneError),
    /// An address could not be listened on.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The data folder could not be opened.
    #[error("{0}{cure}", cure = if matches!(.0, LogError::Damaged { .. }) { DAMAGE_CURE } else { "" })]
    Storage(#[from] LogError),
    /// A core could not start.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// The threads that run jq programs could not start.
    #[error("cannot start the threads for jq: {0}")]
    Jq(#[source] io::Error),
}

const DAMAGE_CURE: &str = "; nothing was changed. Restore a backup, or run `ringpost repair` to save the rest";

/// What a server runs on, which tests replace.
pub(crate) struct Surroundings {
    pub clock: Arc<dyn Clock>,
    /// In place of the configured folder.
    pub disk: Option<Arc<dyn Disk>>,
}

impl Default for Surroundings {
    fn default() -> Self {
        Surroundings { clock: Arc::new(SystemClock), disk: None }
    }
}

impl Server {
    /// Recovers the data folder, and returns once every core is serving.
    pub fn start(config: Config) -> Result<Server, StartError> {
        Server::start_with_progress(config, |_, _| ())
    }

    /// As [`Server::start`], telling `progress` the bytes read and the bytes in all while a long recovery lasts.
    pub fn start_with_progress(config: Config, mut progress: impl FnMut(u64, u64)) -> Result<Server, StartError> {
        Server::start_in(Surroundings::default(), config, &mut progress)
    }

    pub(crate) fn start_in(world: Surroundings, config: Config, progress: Progress<'_>) -> Result<Server, StartError> {
        config.check()?;
        zone::check_local_zone()?;
        let gate = Gate::new(Policy::load(&config)?);
        let (layout, config) = (Layout::new(config.server.cores), Arc::new(config));
        let (mut listeners, addr, http_addr) = listen(&config)?;
        let (mut store, recovered_states) = recover(&config, world.disk, layout, progress)?;

        let cpus = Some(runtime::allowed_cpus()).filter(|cpus| config.server.pin && cpus.len() >= layout.core_count());
        let jq = Jq::start((&config.jobs).into()).map_err(StartError::Jq)?;
        let shared = Shared::new(layout, world.clock, jq, threads::spawn_worker("decoder").0);
        let (balancer, connections) = ConnectionBalancer::new(layout, gate.clone());
        let backend_selector = Arc::new(BackendSelector::new(config.server.io_backend, layout.core_count()));
        let (ready, readiness) = flume::unbounded();
        let launch = |((id, recovered), connections): ((CoreId, _), _)| {
            let (sender, requests) = flume::unbounded();
            let launch = ShardLaunch {
                id,
                cpu: cpus.as_ref().map(|cpus| cpus[id.index()]),
                config: config.clone(),
                shared: shared.clone(),
                backend_selector: backend_selector.clone(),
                recovered,
                // The first core takes these.
                store: store.take(),
                listeners: std::mem::take(&mut listeners),
                balancer: balancer.clone(),
                connections,
                requests,
                ready: ready.clone(),
            };
            (sender, launch)
        };
        let (cores, launches): (_, Vec<_>) = layout.cores().zip(recovered_states).zip(connections).map(launch).unzip();

        let (interconnect, mailbox_capacity) = (shared.interconnect.clone(), config.server.mailbox_capacity);
        let supervisor = Some(threads::spawn("ringpost", move || supervise(interconnect, launches, mailbox_capacity)));
        let mut server = Server { addr, http_addr, config: Config::clone(&config), gate, cores, supervisor };
        if let Some(error) = readiness.iter().take(layout.core_count()).find_map(Result::err) {
            // The steps of an orderly stop need every core.
            server.cores.clear();
            return Err(error.into());
        }
        server.run_command(ControlCommand::Serve, None);
        Ok(server)
    }
}

/// Also gives the addresses of the text port and of any HTTP port.
fn listen(config: &Config) -> Result<(Vec<Listener>, SocketAddr, Option<SocketAddr>), ListenError> {
    let on_port = |port, service, setting| Listener::tcp((config.server.host, port).into(), service, setting);
    let (text, addr) = on_port(config.server.port, Service::Text, "server.port")?;
    let unix = config.server.unix_socket.as_deref().map(Listener::unix).transpose()?;
    let http = config.http.enabled.then(|| on_port(config.http.port, Service::Http, "http.port"));
    let (http, http_addr) = http.transpose()?.unzip();
    Ok(([Some(text), unix, http].into_iter().flatten().collect(), addr, http_addr))
}

fn recover(
    config: &Config,
    disk: Option<Arc<dyn Disk>>,
    layout: Layout,
    progress: Progress<'_>,
) -> Result<(Option<Store>, Vec<RecoveredState>), LogError> {
    let disk = match disk {
        _ if config.storage.memory => return Ok((None, layout.cores().map(|_| RecoveredState::default()).collect())),
        Some(disk) => disk,
        None => Arc::new(Folder::create(&config.storage.data_dir)?),
    };
    // A small job takes about twice as much memory as log.
    let (store, recovered, logs) = Store::open(disk, layout, config.limits.max_memory / 2, progress)?;
    Ok((Some(store), RecoveredState::partition_by_shard(recovered, logs, config)))
}

/// Runs the cores until all have ended, and then seals the folder.
fn supervise(interconnect: Arc<Interconnect>, launches: Vec<ShardLaunch>, mailbox_capacity: usize) -> io::Result<()> {
    let disk = launches.iter().find_map(|launch| Some(launch.store.as_ref()?.disk.clone()));
    let mut channels = Channels::new(interconnect);
    let mailboxes = channels.split_mailboxes(mailbox_capacity);
    std::thread::scope(|scope| {
        let run = |(launch, mailbox): (ShardLaunch, _)| {
            threads::spawn_in(scope, &format!("core-{}", launch.id.index()), || launch.run_shard(mailbox))
        };
        let threads: Vec<_> = launches.into_iter().zip(mailboxes).map(run).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic ends the process"))
    })?;
    // The data is whole without this, which a full disk may have no room for.
    if let Some(Err(error)) = disk.map(|disk| Store::seal(&*disk)) {
        tracing::warn!(%error, "cannot record the lengths of the logs");
    }
    Ok(())
}
