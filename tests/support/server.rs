//! A running `ringpost` process. Dropping it kills the process, and shows its log if the test failed.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{Connection, Info, Setup, WAIT_TIMEOUT, bulk, name_on_core, wait_for, wait_until};

/// How long a healthy core may take to answer on a loaded machine. A core that is stuck takes longer.
const HEALTHY_WITHIN: Duration = Duration::from_secs(4);

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "expected success: {self:#?}");
        self
    }

    /// Checks for an orderly failure: an exit code, not a signal or a panic.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert!(self.status.code().is_some_and(|code| code != 0), "expected a failing exit code: {self:#?}");
        assert!(!self.stderr.contains("panicked"), "expected an error, not a panic: {self:#?}");
        self
    }

    /// Checks that `text` was printed on either stream.
    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected to read {text:?}: {self:#?}");
        self
    }
}

pub struct Server {
    setup: Setup,
    child: Child,
    addr: Option<SocketAddr>,
    http_addr: Option<SocketAddr>,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
}

impl Server {
    /// A server with the default [`Setup`].
    #[track_caller]
    pub fn start() -> Self {
        Setup::new().start()
    }

    /// Runs `command`, and waits until it is ready or has exited.
    pub fn spawn(setup: &Setup, mut command: Command) -> Result<Self, Finished> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (printed, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                // Nobody listens once the server is ready, but the pipe must stay drained.
                printed.send(line).ok();
            }
        });
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        let log_reader = Some(thread::spawn(move || {
            for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
                *sink.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line));
            }
        }));

        let mut server = Self { setup: setup.clone(), child, addr: None, http_addr: None, log, log_reader };
        let mut stdout = String::new();
        while server.addr.is_none() {
            match lines.recv_timeout(WAIT_TIMEOUT) {
                Ok(line) => {
                    let address_after = |words| line.strip_prefix(words).map(|addr: &str| addr.parse().unwrap());
                    server.http_addr = server.http_addr.or(address_after("ringpost http on "));
                    server.addr = address_after("ringpost listening on ");
                    stdout += &format!("{line}\n");
                }
                Err(RecvTimeoutError::Timeout) => panic!("the server neither became ready nor exited"),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Finished { status: server.wait(), stdout, stderr: server.logs() });
                }
            }
        }
        Ok(server)
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr.unwrap()
    }

    #[track_caller]
    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr.expect("the server printed no HTTP address")
    }

    pub fn has_http(&self) -> bool {
        self.http_addr.is_some()
    }

    /// `http://127.0.0.1:PORT`, with no slash at the end.
    pub fn http_url(&self) -> String {
        format!("http://{}", self.http_addr())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.setup.data_dir()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn connect(&self) -> Connection {
        Connection::tcp(self.addr())
    }

    pub fn info(&self) -> Info {
        self.connect().info()
    }

    pub fn cores(&self) -> usize {
        self.setup.value_of("--cores").map_or_else(|| self.info().number("cores") as usize, |n| n.parse().unwrap())
    }

    /// One name for each core, in the order of the cores that own them.
    pub fn name_on_each_core(&self, prefix: &str) -> Vec<String> {
        let cores = self.cores();
        (0..cores).map(|core| name_on_core(prefix, core, cores)).collect()
    }

    /// Checks that a queue on each core answers `send` and `recv`, and leaves no queue behind.
    #[track_caller]
    pub fn assert_healthy(&self) {
        let mut client = self.connect();
        for queue in self.name_on_each_core(&format!("health-{}-", fastrand::u32(..))) {
            let began = Instant::now();
            let replies = client.ask_all([format!("send {queue} ok"), format!("recv {queue}"), format!("del {queue}")]);
            assert_eq!(replies, ["+OK", &bulk("ok"), "+OK 0"]);
            assert!(began.elapsed() < HEALTHY_WITHIN, "{queue} took {:?} to answer", began.elapsed());
        }
    }

    /// A client that waits on `queue`, and whose end of input hides behind more than the server reads ahead.
    pub fn waiter_that_has_left_unnoticed(&self, queue: &str) -> Connection {
        let mut client = self.connect();
        client.write(format!("poll {queue}{}", "\n".repeat(270_000)));
        wait_until("the poll is waiting", || self.info().number("waiters") > 0);
        thread::sleep(Duration::from_millis(100));
        client.half_close();
        client
    }

    /// Checks that the server comes to rest, as one that spins never does.
    #[track_caller]
    pub fn assert_idle(&self) {
        wait_until("the server is idle", || {
            let before = self.cpu_time();
            thread::sleep(Duration::from_millis(500));
            self.cpu_time() - before <= Duration::from_millis(10)
        });
    }

    /// All that the server has written to stderr so far.
    pub fn logs(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.logs().contains(text));
    }

    /// The processor time that the server has used, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let after_name = stat.rsplit_once(") ").unwrap().1;
        let ticks: u64 = after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    pub fn resident_bytes(&self) -> usize {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> usize {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, field: &str) -> usize {
        let status = self.proc_file("status");
        let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        kib.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.log_reader.is_some(), "the server has exited, and its process id may be another's by now");
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for the process to end, and for the last of its log.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for("the server exits", || self.child.try_wait().unwrap());
        if let Some(reader) = self.log_reader.take() {
            reader.join().unwrap();
        }
        status
    }

    /// `kill -9`. Does nothing to a server that has already exited.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }

    /// Stops the server with SIGTERM, and checks that it exits with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "SIGTERM ended in {status}");
    }

    /// Kills the server if it still runs, and starts another on the same folder and new ports.
    #[track_caller]
    pub fn restart(&mut self) {
        self.restart_with(|setup| setup);
    }

    /// Like [`Self::restart`], with changed settings.
    #[track_caller]
    pub fn restart_with(&mut self, change: impl FnOnce(Setup) -> Setup) {
        self.kill();
        *self = change(self.setup.clone()).start();
    }

    /// Like [`Self::restart`], for clients that reconnect by themselves.
    #[track_caller]
    pub fn restart_on_same_ports(&mut self) {
        let (port, http_port) = (self.addr().port(), self.http_addr.map_or(0, |addr| addr.port()));
        self.restart_with(|setup| setup.flag("--port", port).flag("--http-port", http_port));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let logs = self.logs();
        if thread::panicking() {
            eprintln!("---- the server's log ----\n{logs}");
        } else {
            assert!(!logs.contains("panicked at"), "the server panicked:\n{logs}");
        }
    }
}
