//! A disk that knows what has been synced, and can lose any of the rest.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::log::{Disk, File};

/// Small, so that one frame spans several, and a later page often outlasts an earlier one.
const PAGE_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Crash {
    /// The process ends. What it wrote is still there, and still unsynced.
    Kill,
    /// Each unsynced page, and each unsynced change to the folder, may or may not have reached the disk.
    PowerCut,
}

#[derive(Default)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

#[derive(Default)]
struct Machine {
    state: State,
    steps_before_crash: Option<usize>,
    /// The state at the crash. The server runs on, unaware, but nothing that it does counts.
    crashed: Option<State>,
    is_failing: bool,
}

#[derive(Clone, Default)]
struct State {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    unsynced_changes: Vec<NameChange>,
    /// Syncs of files whose names end like this do nothing. `/` stands for the folder.
    sabotaged: Option<&'static str>,
}

/// A name that goes, and a name that comes, in one atomic step.
type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Clone, Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
}

impl SimulatedDisk {
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    pub fn crash_after(&self, steps: usize) {
        self.machine().steps_before_crash = Some(steps);
    }

    /// Nothing that a client hears from now on was ever really said.
    pub fn has_crashed(&self) -> bool {
        self.machine().crashed.is_some()
    }

    /// Has every change and sync give an error.
    pub fn set_failing(&self, is_failing: bool) {
        self.machine().is_failing = is_failing;
    }

    /// Has the same effect as taking one kind of sync out of the server.
    pub fn ignore_syncs_of(&self, name_ending: &'static str) {
        self.machine().state.sabotaged = Some(name_ending);
    }

    pub(super) fn after(&self, crash: Crash, random: &mut fastrand::Rng) -> SimulatedDisk {
        let machine = self.machine();
        let mut state = machine.crashed.clone().unwrap_or_else(|| machine.state.clone());
        if crash == Crash::PowerCut {
            state.files.iter_mut().for_each(|file| file.lose_unsynced(random));
            state.names = state.synced_names.clone();
            for change in std::mem::take(&mut state.unsynced_changes).into_iter().filter(|_| random.bool()) {
                apply(&mut state.names, change);
            }
            state.synced_names = state.names.clone();
        }
        SimulatedDisk(Arc::new(Mutex::new(Machine { state, ..Machine::default() })))
    }

    fn handle(&self, name: &str, index: usize) -> Arc<dyn File> {
        Arc::new(Handle { disk: SimulatedDisk(self.0.clone()), name: name.into(), index })
    }

    /// Makes one change, before which the disk may crash.
    fn step<R>(&self, change: impl FnOnce(&mut State) -> R) -> io::Result<R> {
        let machine = &mut *self.machine();
        if machine.steps_before_crash == Some(0) {
            machine.crashed = Some(machine.state.clone());
        }
        machine.steps_before_crash = machine.steps_before_crash.and_then(|steps| steps.checked_sub(1));
        if machine.is_failing { Err(io::Error::other("simulated fault")) } else { Ok(change(&mut machine.state)) }
    }
}

fn apply(names: &mut BTreeMap<String, usize>, (going, coming): NameChange) {
    going.iter().for_each(|name| _ = names.remove(name));
    names.extend(coming);
}

impl State {
    fn change_names(&mut self, going: Option<&str>, coming: Option<(&str, usize)>) {
        let change = (going.map(String::from), coming.map(|(name, index)| (name.to_owned(), index)));
        apply(&mut self.names, change.clone());
        self.unsynced_changes.push(change);
    }
}

impl Contents {
    fn lose_unsynced(&mut self, random: &mut fastrand::Rng) {
        let (old, new) = (self.synced.len(), self.current.len());
        let length = [old, new, new, random.usize(old.min(new)..=old.max(new))][random.usize(..4)];
        let (keeps_new, mut left) = (random.f32(), Vec::with_capacity(length));
        for start in (0..length).step_by(PAGE_BYTES) {
            let source = if random.f32() < keeps_new && start < new { &self.current } else { &self.synced };
            left.extend((start..length.min(start + PAGE_BYTES)).map(|at| source.get(at).copied().unwrap_or(0)));
        }
        *self = Contents { current: left.clone(), synced: left };
    }
}

impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let index = self.step(|state| {
            state.files.push(Contents::default());
            state.change_names(None, Some((name, state.files.len() - 1)));
            state.files.len() - 1
        })?;
        Ok(self.handle(name, index))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let index = *self.machine().state.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(self.handle(name, index))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.step(|state| state.change_names(Some(from), Some((to, state.names[from]))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.step(|state| state.change_names(Some(name), None))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.machine().state.names.keys().cloned().collect())
    }

    fn sync(&self) -> io::Result<()> {
        self.step(|state| {
            if state.sabotaged != Some("/") {
                (state.synced_names, state.unsynced_changes) = (state.names.clone(), Vec::new());
            }
        })
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(1 << 40)
    }
}

struct Handle {
    disk: SimulatedDisk,
    name: String,
    index: usize,
}

impl File for Handle {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.machine().state.files[self.index].current.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let machine = self.disk.machine();
        io::Read::read_exact(&mut &machine.state.files[self.index].current[offset as usize..], buffer)
    }

    /// Takes two steps, so that a crash can come in the middle.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let half = bytes.len().div_ceil(2);
        for (start, bytes) in (offset as usize..).step_by(half).zip(bytes.chunks(half)) {
            self.disk.step(|state| {
                let current = &mut state.files[self.index].current;
                let replaced = current.splice(start..current.len().min(start + bytes.len()), bytes.iter().copied());
                assert!(replaced.into_iter().all(|byte| byte == 0), "only zeros are ever written over");
            })?;
        }
        Ok(())
    }

    fn reserve(&self, _offset: u64, _bytes: u64) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.disk.step(|state| state.files[self.index].current.truncate(length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.step(|state| {
            if !state.sabotaged.is_some_and(|ending| self.name.ends_with(ending)) {
                let file = &mut state.files[self.index];
                file.synced = file.current.clone();
            }
        })
    }
}
