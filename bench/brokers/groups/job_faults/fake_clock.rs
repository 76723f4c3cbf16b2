//! A wall clock for one server alone, through libfaketime. Its steady clock is left as it is.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::job;
use crate::server::Server;

pub struct FakeClock(PathBuf);

impl FakeClock {
    pub fn is_possible() -> bool {
        which::which("faketime").is_ok()
    }

    /// Launches the server again, with its clock at `time`.
    pub fn under(server: &mut Server, time: Duration) -> Result<Self> {
        let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output()?.stdout;
        let clock = Self(server.folder().join("clock"));
        clock.set(time)?;
        server.wrapper = ["env", "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"].map(String::from).into();
        server.wrapper.push(format!("LD_PRELOAD={}", str::from_utf8(&library)?.trim()));
        server.wrapper.push(format!("FAKETIME_TIMESTAMP_FILE={}", clock.0.display()));
        server.launch()?;
        Ok(clock)
    }

    /// Sets the clock and restarts the server, which follows a step at once only when it starts.
    pub fn restart_at(&self, server: &mut Server, now: Duration) -> Result<()> {
        server.stop(rustix::process::Signal::KILL)?;
        self.set(now)?;
        server.launch().map(drop)
    }

    /// Makes the clock jump to `time`, from where it runs on.
    pub fn set(&self, time: Duration) -> Result<()> {
        let draft = self.0.with_extension("new");
        fs::write(&draft, format!("{:+.3}", time.as_secs_f64() - job::wall_clock().as_secs_f64()))?;
        Ok(fs::rename(draft, &self.0)?)
    }
}
