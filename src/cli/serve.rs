//! `ringpost serve`: the process around a [`Server`], with its log, limits and signals.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use flume::{Receiver, Selector};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, info, warn};

use super::logging::Logging;
use super::signals::{Signals, Wish};
use super::{Outcome, SettingFlags, systemd};
use crate::config::Config;
use crate::{Reloaded, Server, zone};

const STUCK_AFTER: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_secs(2);

pub(super) fn run(settings: &SettingFlags) -> Outcome {
    let config = settings.load()?;
    let logging = Logging::start(config.log.level);
    let signals = Signals::catch()?;
    raise_limit(Resource::Nofile);
    raise_limit(Resource::Memlock);
    thread::Builder::new().name("allocator".into()).spawn(return_free_memory)?;

    let start = || Server::start_with_progress(config.clone(), report_recovery());
    let mut server = patiently("Starting", &signals.stop, start)?;
    announce(&server, &config);
    loop {
        match signals.next(systemd::watchdog_period()) {
            Some(Wish::Stop) => break,
            Some(Wish::Reload) => {
                if let Err(error) = reload(&mut server, settings, &logging) {
                    error!("not reloaded, and the old settings stay: {error}");
                }
            }
            None if server.responds(STUCK_AFTER) => systemd::alive(),
            None => error!("a core is not answering"),
        }
    }

    info!("stopping");
    systemd::stopping();
    patiently("Stopping", &signals.stop, || server.stop())?;
    info!("stopped");
    Ok(ExitCode::SUCCESS)
}

fn reload(server: &mut Server, settings: &SettingFlags, logging: &Logging) -> Result<(), Box<dyn Error>> {
    let wanted = settings.load()?;
    let Reloaded { changed, need_restart, withdrawn, .. } = server.reload(&wanted)?;
    logging.set_level(wanted.log.level);
    if !need_restart.is_empty() {
        warn!(keys = need_restart.join(","), "some changed settings need a restart");
    }
    info!(changed = changed.join(","), connections_closed = withdrawn, "reloaded");
    Ok(())
}

/// Soft limits are low for the sake of old programs, and any process may raise its own to the hard limit.
fn raise_limit(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    if let Err(error) = setrlimit(resource, Rlimit { current: maximum, maximum }) {
        warn!(?resource, %error, "cannot raise a limit");
    }
}

/// mimalloc gives pages back to the system 4 s after they were freed, on whichever thread calls it next. That takes
/// 0.2 s a GiB, so this thread does it just before a core would.
fn return_free_memory() {
    loop {
        thread::sleep(Duration::from_secs(3));
        mimalloc::collect(true);
    }
}

/// Runs a start or a stop, and keeps systemd from timing it out.
///
/// A signal meanwhile ends the process at once, which the log survives as it does `kill -9`.
fn patiently<T>(status: &str, stop: &Receiver<()>, work: impl FnOnce() -> T) -> T {
    const RENEW_EVERY: Duration = Duration::from_secs(5);
    let (working, done) = flume::bounded::<()>(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                systemd::still_busy(status, 6 * RENEW_EVERY);
                match Selector::new().recv(&done, |_| None).recv(stop, Result::ok).wait_timeout(RENEW_EVERY) {
                    Ok(None) => return,
                    Ok(Some(())) => {
                        warn!("stopping at once");
                        std::process::exit(0);
                    }
                    Err(_) => {}
                }
            }
        });
        let _working = working;
        work()
    })
}

/// Logs how far a recovery has got, once it has lasted long enough for someone to wonder.
fn report_recovery() -> impl FnMut(u64, u64) {
    let mut last_report = Instant::now();
    move |read_bytes, total_bytes| {
        if last_report.elapsed() >= REPORT_EVERY {
            last_report = Instant::now();
            info!(percent = read_bytes * 100 / total_bytes.max(1), read_bytes, total_bytes, "recovering");
        }
    }
}

/// Whoever started the server reads the ports from standard output, and takes the last line to mean that it is ready.
fn announce(server: &Server, config: &Config) {
    let encrypts = config.tls.certificate.is_some();
    let storage = if config.storage.memory { Path::new("memory") } else { &config.storage.data_dir };
    info!(
        version = env!("CARGO_PKG_VERSION"),
        cores = config.server.cores,
        storage = %storage.display(),
        tzdb_version = zone::get_tzdb_version(),
        tls = encrypts,
        authentication = config.authenticates(),
        "started"
    );
    if config.is_exposed() && !config.authenticates() {
        warn!(host = %config.server.host, "anyone who can reach this address may do anything");
    } else if config.is_exposed() && !encrypts {
        warn!("tokens cross the network in the clear; set tls.certificate and tls.key");
    }

    let http = server.http_addr().map(|address| format!("ringpost http on {address}\n")).unwrap_or_default();
    // With nobody reading, there is still a server to run.
    _ = writeln!(io::stdout(), "{http}ringpost listening on {}", server.addr());
    systemd::ready(&format!("Listening on {}", server.addr()));
}
