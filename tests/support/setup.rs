//! How a server is to be started: its folder, flags, environment and limits.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;

use super::{Finished, Server};

/// The binary under test, deaf to any `RINGPOST_*` settings of whoever runs the tests.
pub fn ringpost() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringpost"));
    for (key, _) in std::env::vars_os().filter(|(key, _)| key.as_encoded_bytes().starts_with(b"RINGPOST_")) {
        command.env_remove(key);
    }
    command.stdin(Stdio::null());
    command
}

/// By default: free ports, three cores, and a data folder in a temporary directory that clones share.
/// The variable `TEST_IO_BACKEND`, if set, is the default for `server.io_backend`.
#[derive(Clone)]
pub struct Setup {
    dir: Arc<TempDir>,
    flags: Vec<(String, Option<String>)>,
    env: Vec<(String, String)>,
    limits: Vec<(Resource, Rlimit)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl Setup {
    pub fn new() -> Self {
        let dir = Arc::new(TempDir::new().unwrap());
        let data_dir = dir.path().join("data");
        let mut setup = Self { dir, flags: Vec::new(), env: Vec::new(), limits: Vec::new() };
        if let Ok(backend) = std::env::var("TEST_IO_BACKEND") {
            setup = setup.set("server.io_backend", backend);
        }
        setup.flag("--port", 0).flag("--http-port", 0).cores(3).flag("--data-dir", data_dir.display())
    }

    /// Sets a flag that takes a value, replacing an earlier value.
    pub fn flag(self, name: &str, value: impl ToString) -> Self {
        let mut setup = self.without(name);
        setup.flags.push((name.into(), Some(value.to_string())));
        setup
    }

    /// Sets a flag that takes no value.
    pub fn switch(self, name: &str) -> Self {
        let mut setup = self.without(name);
        setup.flags.push((name.into(), None));
        setup
    }

    /// Leaves a flag out, so that the environment, the file or the default decides.
    pub fn without(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| flag != name);
        self
    }

    pub fn cores(self, cores: usize) -> Self {
        self.flag("--cores", cores)
    }

    pub fn memory(self) -> Self {
        self.without("--data-dir").switch("--memory")
    }

    pub fn env(mut self, key: &str, value: impl ToString) -> Self {
        self.env.push((key.into(), value.to_string()));
        self
    }

    /// Sets a configuration key, such as `limits.max_queues`, through the environment.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.env(&format!("RINGPOST_{}", key.replace('.', "_").to_uppercase()), value)
    }

    /// Writes the configuration file, `ringpost.toml` in [`Self::dir`], and names it with `--config`.
    pub fn toml(self, text: impl AsRef<[u8]>) -> Self {
        let path = self.dir().join("ringpost.toml");
        std::fs::write(&path, text).unwrap();
        self.flag("--config", path.display())
    }

    /// Starts the server under a resource limit. A `hard` limit of `None` is no limit.
    pub fn limit(mut self, resource: Resource, soft: u64, hard: Option<u64>) -> Self {
        self.limits.push((resource, Rlimit { current: Some(soft), maximum: hard }));
        self
    }

    /// The temporary directory, which is also the server's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join(self.value_of("--data-dir").unwrap_or("ringpost-data"))
    }

    pub(super) fn value_of(&self, name: &str) -> Option<&str> {
        self.flags.iter().find(|(flag, _)| flag == name)?.1.as_deref()
    }

    /// The command that serves, for a test that must adjust it before [`Server::spawn`].
    pub fn command(&self) -> Command {
        let mut command = ringpost();
        command.current_dir(self.dir()).envs(self.env.iter().cloned());
        for (flag, value) in &self.flags {
            command.arg(flag).args(value);
        }
        for &(resource, limit) in &self.limits {
            // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
            unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
        }
        command
    }

    /// Starts the server and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Server {
        match Server::spawn(self, self.command()) {
            Ok(server) => server,
            Err(finished) => panic!("the server did not start: {finished:#?}"),
        }
    }

    /// Starts a server that must refuse to run, with a failing status and no panic.
    #[track_caller]
    pub fn refused(&self) -> Finished {
        match Server::spawn(self, self.command()) {
            Ok(_) => panic!("the server started, and should not have"),
            Err(finished) => finished.failed(),
        }
    }

    /// Runs a subcommand to its end in [`Self::dir`], with none of the server's flags.
    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        ringpost().current_dir(self.dir()).args(args).output().unwrap().into()
    }
}
