//! One running server, in a folder of its own, and what its process uses.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use rustls::ClientConfig;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use crate::connection::Connection;
use crate::contender::{Contender, Program};
use crate::options::Options;
use crate::{stream, wait};

pub const DATA_FOLDER: &str = "ringpost-data";
const OUTPUT_FILE: &str = "output.log";
const SLOTS: u64 = 1024;

pub struct Server {
    pub contender: Contender,
    pub port: u16,
    pub http_port: u16,
    /// Ringpost's core count. Peers have it too, so that every server is given the same names.
    pub cores: usize,
    /// A program and its arguments, through which the next launch runs. It must leave its own process to the server.
    pub wrapper: Vec<String>,
    binary: PathBuf,
    tls: Option<Arc<ClientConfig>>,
    process: Option<Child>,
    folder: TempDir,
}

/// Finds the program's binary, if it is installed.
pub fn locate(program: Program, options: &Options) -> Option<PathBuf> {
    which::which(program.path(&options.programs)).ok()
}

impl Server {
    /// Makes the folder. Nothing runs until `launch`.
    pub fn new(contender: Contender, options: &Options) -> Result<Self> {
        let binary = match &options.programs.baseline {
            Some(baseline) if contender.is_baseline => which::which(baseline).ok(),
            _ => locate(contender.program, options),
        };
        let binary = binary.context("the program was not found")?;
        let folder = tempfile::tempdir_in(&options.scratch)?;
        let tls = contender.has_tls.then(|| stream::certify(folder.path())).transpose()?;
        Ok(Self {
            contender,
            port: 0,
            http_port: 0,
            cores: options.cores(),
            wrapper: Vec::new(),
            binary,
            tls,
            process: None,
            folder,
        })
    }

    /// Starts the process on free ports and whatever its folder holds, first killing any that is running.
    /// Returns how long it took to answer.
    pub fn launch(&mut self) -> Result<Duration> {
        self.launch_on(self.cores)
    }

    /// Launches with another core count. The names that `name_on_core` gives stay as they were.
    pub fn launch_on(&mut self, cores: usize) -> Result<Duration> {
        self.stop(Signal::KILL)?;
        [self.port, self.http_port] = free_ports()?;
        let output = File::create(self.folder().join(OUTPUT_FILE))?;
        let mut command = self.command_through(&self.wrapper);
        command.args(self.contender.arguments(self.port, self.http_port, cores));
        self.process = Some(command.stdout(output.try_clone()?).stderr(output).spawn()?);
        wait::until("the server answers", || match self.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => bail!("the server ended with {status}"),
            None => match self.check_ready() {
                Err(error) if is_starting(&error) => Ok(false),
                outcome => outcome.map(|()| true),
            },
        })
    }

    fn check_ready(&self) -> Result<()> {
        match self.contender.program {
            Program::Zizq => self.connect_http().map(drop),
            Program::Beanstalkd => self.connect().map(drop),
            _ => self.connect()?.exchange(&self.contender.dialect.ping()),
        }
    }

    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        if let Some(mut process) = self.process.take()
            && process.try_wait()?.is_none()
        {
            kill_process(Pid::from_child(&process), signal)?;
            process.wait()?;
        }
        Ok(())
    }

    /// Runs one of Ringpost's subcommands, in this server's folder and pointed at its port.
    pub fn run_tool(&self, arguments: &[&str]) -> Result<()> {
        let output =
            self.command().args(arguments).env("RINGPOST_SERVER", format!("127.0.0.1:{}", self.port)).output()?;
        ensure!(output.status.success(), "{}: {}", arguments[0], String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    pub fn command(&self) -> Command {
        self.command_through(&[])
    }

    fn command_through(&self, wrapper: &[String]) -> Command {
        let mut words = wrapper.iter().map(Path::new).chain([self.binary.as_path()]);
        let mut command = Command::new(words.next().expect("the binary is among them"));
        command.args(words).current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// All that the process has printed since its launch.
    pub fn output(&self) -> String {
        fs::read_to_string(self.folder().join(OUTPUT_FILE)).unwrap_or_default()
    }

    pub fn last_output(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(8)..].join("\n")
    }

    pub fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::over(stream::connect(self.port, self.tls.as_ref())?);
        if self.contender.program == Program::Nats {
            connection.line()?;
            connection.send(b"CONNECT {\"verbose\":false}\r\n")?;
        }
        Ok(connection)
    }

    pub fn connect_http(&self) -> Result<Connection> {
        Connection::open(self.http_port)
    }

    /// A name starting with `stem` that Ringpost gives to that core, counting round the cores.
    pub fn name_on_core(&self, stem: &str, core: usize) -> String {
        let is_owned = |name: &String| (xxh3_64(name.as_bytes()) % SLOTS) as usize % self.cores == core % self.cores;
        (0..).map(|suffix| format!("{stem}{suffix}")).find(is_owned).expect("every core owns some slots")
    }

    /// User and system time of all the threads. `/proc` gives it only in steps of 10 ms, too coarse for a short run.
    pub fn cpu_time(&self) -> Result<Duration> {
        let (pid, mut clock, mut time) = (self.pid()? as libc::pid_t, 0, libc::timespec::default());
        // SAFETY: each call only writes through its pointer, which is to a live local of the right type.
        let is_read =
            unsafe { libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
        ensure!(is_read, "the server has ended");
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> Result<f64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status")?)?;
        let kibibytes = status.split_whitespace().skip_while(|&word| word != field).nth(1);
        Ok(1024.0 * kibibytes.context("the server has ended")?.parse::<f64>()?)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.proc("fd")?)?.count())
    }

    /// The space that Ringpost's files take. One that a checkpoint removes while we look counts for nothing.
    pub fn disk_bytes(&self) -> Result<f64> {
        let files = fs::read_dir(self.folder().join(DATA_FOLDER))?.filter_map(|file| file.ok()?.metadata().ok());
        Ok(files.map(|file| 512.0 * file.blocks() as f64).sum())
    }

    fn proc(&self, entry: &str) -> Result<String> {
        Ok(format!("/proc/{}/{entry}", self.pid()?))
    }

    fn pid(&self) -> Result<u32> {
        Ok(self.process.as_ref().context("the server is not running")?.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.stop(Signal::KILL) {
            eprintln!("could not stop {}: {error}", self.contender.label);
        }
    }
}

/// Whether a greeting failed only because the server is not listening yet, or because Redis is still loading.
fn is_starting(error: &anyhow::Error) -> bool {
    let is_refused =
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused);
    is_refused || error.to_string().contains("-LOADING")
}

fn free_ports() -> Result<[u16; 2]> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (listen()?, listen()?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
