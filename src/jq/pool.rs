//! Shares a few jq processes between all callers.
//!
//! Programs take turns, and one program holds at most half of the processes. All work is first tried with a small part
//! of its time. What needs more starts again, and all such work together holds at most half of the processes too. So
//! runaways, however many, cost quick programs only their first tries.
//! The lock guards this line of work alone, and is never held while a process is at work.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::process::{Process, Try};
use super::{JqError, Limits};

/// Work that has waited this many time allowances for a process is turned away, which bounds the line.
const WAIT_MAX_ALLOWANCES: u32 = 20;

/// An unused process is ended after this long, to give its memory back.
const IDLE_MAX: Duration = Duration::from_secs(30);

/// Tells programs apart, for taking turns.
pub(super) type ProgramKey = u64;

pub(super) fn program_key<'a>(sources: impl IntoIterator<Item = &'a str>) -> ProgramKey {
    let mut hasher = DefaultHasher::new();
    sources.into_iter().for_each(|source| source.hash(&mut hasher));
    hasher.finish()
}

/// Says whether it is finished, or needs its full time.
type Task = Box<dyn FnMut(&mut Process) -> bool + Send>;

/// What takes turns.
type Line = (ProgramKey, Try);

/// Stops its threads, and so their processes, when dropped.
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    limits: Limits,
    state: Mutex<State>,
    work_posted: Condvar,
}

#[derive(Default)]
struct State {
    /// Lines with work waiting, the next in turn first.
    turns: VecDeque<Line>,
    waiting: HashMap<Line, VecDeque<Task>>,
    /// The line of each task under way.
    running: Vec<Line>,
    /// With the time of last use, the latest last: it is the one whose caches are warm.
    idle: VecDeque<(Process, Instant)>,
    stopped: bool,
}

impl Pool {
    pub fn start(limits: Limits) -> io::Result<Self> {
        let pool = Self(Arc::new(Shared { limits, state: Mutex::default(), work_posted: Condvar::new() }));
        for _ in 0..limits.processes {
            let shared = Arc::clone(&pool.0);
            thread::Builder::new().name("ringpost-jq".into()).spawn(move || shared.serve())?;
        }
        Ok(pool)
    }

    /// Posts `work`, to be run with a process to itself. Dropping the future withdraws it, unless it has begun.
    pub fn submit<T, E, F>(&self, program: ProgramKey, work: F) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<JqError> + Send + 'static,
        F: Fn(&mut Process) -> Result<T, E> + Send + 'static,
    {
        let unavailable = |reason: &str| Err(JqError::Unavailable(reason.into()).into());
        let (answer, answered) = flume::bounded(1);
        let deadline = Instant::now() + self.0.limits.time * WAIT_MAX_ALLOWANCES;
        let task = Box::new(move |process: &mut Process| {
            if !answer.is_disconnected() {
                let result =
                    if Instant::now() > deadline { unavailable("too much work is waiting") } else { work(process) };
                if process.needs_full_try() {
                    return false;
                }
                answer.send(result).ok();
            }
            true
        });
        self.0.lock().push((program, Try::Brief), task);
        self.0.work_posted.notify_one();
        async move { answered.into_recv_async().await.unwrap_or_else(|_| unavailable("the server is stopping")) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.lock().stopped = true;
        self.0.work_posted.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no task runs under the lock")
    }

    fn serve(&self) {
        let share = (self.limits.processes / 2).max(1);
        let mut state = self.lock();
        while !state.stopped {
            if let Some((line @ (program, this_try), mut task)) = state.next_task(share) {
                // The end of one task can let two lines go on.
                if !state.turns.is_empty() {
                    self.work_posted.notify_one();
                }
                let idle = state.idle.pop_back();
                drop(state);
                let mut process = idle.map_or_else(|| Process::new(self.limits), |(process, _)| process);
                process.begin(this_try);
                let unfinished = (!task(&mut process)).then_some(task);
                state = self.lock();
                state.finish(line, process);
                if let Some(task) = unfinished {
                    state.push((program, Try::Full), task);
                }
            } else if let Some(unused) = state.idle.pop_front_if(|(_, since)| since.elapsed() >= IDLE_MAX) {
                drop((state, unused));
                state = self.lock();
            } else {
                state = self.work_posted.wait_timeout(state, IDLE_MAX).expect("no task runs under the lock").0;
            }
        }
    }
}

impl State {
    fn push(&mut self, line: Line, task: Task) {
        let tasks = self.waiting.entry(line).or_default();
        if tasks.is_empty() {
            self.turns.push_back(line);
        }
        tasks.push_back(task);
    }

    fn next_task(&mut self, share: usize) -> Option<(Line, Task)> {
        let is_rival = |a: &Line, b: &Line| a.0 == b.0 || (a.1, b.1) == (Try::Full, Try::Full);
        let held = |line| self.running.iter().filter(|running| is_rival(running, line)).count();
        let turn = self.turns.iter().position(|line| held(line) < share)?;
        let line = self.turns.remove(turn)?;
        let Entry::Occupied(mut tasks) = self.waiting.entry(line) else { unreachable!("a turn has work") };
        let task = tasks.get_mut().pop_front()?;
        if tasks.get().is_empty() {
            tasks.remove();
        } else {
            self.turns.push_back(line);
        }
        self.running.push(line);
        Some((line, task))
    }

    fn finish(&mut self, line: Line, process: Process) {
        let place = self.running.iter().position(|running| *running == line).expect("the task was running");
        self.running.swap_remove(place);
        if process.is_started() {
            self.idle.push_back((process, Instant::now()));
        }
    }
}
