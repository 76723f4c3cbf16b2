//! Reaping and signalling the descendants of this process.

use std::collections::HashSet;
use std::fs;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpgid, getpid, kill_process, kill_process_group,
    wait, waitid,
};

/// Reaps every child that has exited, and returns whether any child remains.
pub fn reap_children(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// A program and the orphans that were reparented to its supervisor.
///
/// Only the groups of unreaped children are signalled, so no signal reaches a reused process id.
pub struct ProcessTree {
    /// `None` once it is reaped.
    program: Option<Pid>,
    terminated_groups: HashSet<Pid>,
}

impl ProcessTree {
    pub fn new(program: Pid) -> Self {
        Self { program: Some(program), terminated_groups: HashSet::new() }
    }

    /// Returns the program's status if this call reaped it, and whether any child remains.
    pub fn reap_exited(&mut self) -> (Option<WaitStatus>, bool) {
        let mut program_status = None;
        let has_children = reap_children(|pid, status| {
            if self.program.take_if(|program| *program == pid).is_some() {
                program_status = Some(status);
            }
        });
        (program_status, has_children)
    }

    /// Sends SIGTERM once to each child's process group.
    pub fn terminate_groups(&mut self) {
        for group in self.list_children().filter_map(|child| getpgid(Some(child)).ok()) {
            if self.terminated_groups.insert(group) {
                _ = kill_process_group(group, Signal::TERM);
            }
        }
    }

    /// Sends SIGKILL to each child and its process group.
    pub fn kill_groups(&self) {
        for child in self.list_children() {
            if let Ok(group) = getpgid(Some(child))
                && group != getpid()
            {
                _ = kill_process_group(group, Signal::KILL);
            }
            _ = kill_process(child, Signal::KILL);
        }
    }

    fn list_children(&self) -> impl Iterator<Item = Pid> + use<> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        // `waitid` fails with `ECHILD` for any other process, and `WNOWAIT` leaves a child unreaped.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.program.into_iter().chain(pids.filter(move |pid| waitid(WaitId::Pid(*pid), options).is_ok()))
    }
}
