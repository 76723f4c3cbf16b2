//! The inside of a jq child process.
//!
//! The child is the server's own executable, which may be someone else's program with `ringpost::Server` in it. So an
//! ELF constructor, and not `main`, looks for the child's mark and takes the process over: the host's `main` never runs
//! there, and needs no line of ours. Forking without an exec would instead hand the child all the server's secrets.

use std::ffi::{CStr, c_void};
use std::io::{self, BufReader};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use rustix::process::{DumpableBehavior, Resource, Rlimit, Signal};
use rustix::process::{getpid, getrlimit, kill_process, set_dumpable_behavior, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::batch;
use super::program::Programs;
use super::wire::{self, MatchReply, Request};

/// The only variable in a child's environment. It holds the memory limit in bytes.
const MARK: &CStr = c"__RINGPOST_JQ_SANDBOX";

const STACK_BYTES: u64 = 32 << 20;
const NICENESS: i32 = 5;

/// What a batch gets on top of the time limit. An ordinary program needs about a hundredth of it.
const TIME_PER_PAYLOAD: Duration = Duration::from_millis(2);
const TIME_PER_KIB: Duration = Duration::from_millis(1);

// SAFETY: the loader calls each entry of `.init_array` as a C function, which this is. The low number puts it before
// the host's own constructors. It uses nothing that Rust's runtime sets up.
#[unsafe(link_section = ".init_array.00101")]
#[used]
static CONSTRUCTOR: extern "C" fn() = take_over_if_marked;

/// The path that starts a child. It stays good when the file has been replaced by an upgrade.
pub(super) fn executable() -> io::Result<&'static str> {
    // SAFETY: `getauxval` only reads the process's auxiliary vector.
    let entry_point = unsafe { libc::getauxval(libc::AT_ENTRY) };
    if object_holding(entry_point as *const c_void) == object_holding(CONSTRUCTOR as *const c_void) {
        Ok("/proc/self/exe")
    } else {
        // The executable lacks the constructor, and would run its own `main`.
        Err(io::Error::other("ringpost is in a shared library, and jq needs it linked into the executable"))
    }
}

/// The base address of the executable or library that holds `address`.
fn object_holding(address: *const c_void) -> *mut c_void {
    // SAFETY: `Dl_info` is all pointers, for which zero is valid, and `dladdr` does not dereference `address`.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(address, &mut info);
        info.dli_fbase
    }
}

pub(super) fn environment(memory_bytes: usize) -> [(&'static str, String); 1] {
    [(MARK.to_str().expect("the name is ASCII"), memory_bytes.to_string())]
}

/// The processor time that a whole request may take.
pub(super) fn batch_time(time: Duration, request: &Request) -> Duration {
    time + shares(request).iter().sum::<Duration>()
}

/// The most that any one payload adds to that.
pub(super) fn largest_share(request: &Request) -> Duration {
    shares(request).into_iter().max().unwrap_or_default()
}

fn shares(request: &Request) -> Vec<Duration> {
    let share = |payload: wire::Json| TIME_PER_PAYLOAD + TIME_PER_KIB * (payload.0.len() >> 10) as u32;
    match request {
        Request::Match { payloads, .. } => payloads.iter().copied().map(share).collect(),
        Request::Fold { runs, .. } => {
            runs.iter().flat_map(|run| run.open.iter().chain(&run.incoming)).map(|item| share(item.payload)).collect()
        }
    }
}

extern "C" fn take_over_if_marked() {
    // Nothing may allocate before the limits are set: some allocators begin by mapping a gigabyte.
    // SAFETY: the name is a C string, and before `main` no thread changes the environment.
    let mark = unsafe { libc::getenv(MARK.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
    let Some(mark) = mark else { return };
    if let Ok(memory_bytes) = mark.to_str().unwrap_or_default().parse()
        && confine(memory_bytes).is_ok()
    {
        // It ends when the server closes the socket.
        serve().ok();
    }
    // SAFETY: always sound. Unlike `exit`, it runs none of the host's destructors.
    unsafe { libc::_exit(0) }
}

fn confine(memory_bytes: u64) -> io::Result<()> {
    for (resource, wanted) in [
        (Resource::Data, memory_bytes),
        (Resource::Stack, STACK_BYTES),
        (Resource::Nofile, 0),
        (Resource::Fsize, 0),
        (Resource::Nproc, 0),
    ] {
        let limit = Some(getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // Dying is routine here, and a core dump would hold users' payloads.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::thread::set_name(c"ringpost-jq")?;
    rustix::process::nice(NICENESS)?;
    // SAFETY: nothing in this process owns the descriptors that the host left open across exec, and the signal set is
    // initialised before it is used. A host that blocks or ignores the timer's signal passes that on to its children.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        let mut none = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
        libc::signal(libc::SIGPROF, libc::SIG_DFL);
    }
    Ok(())
}

fn serve() -> io::Result<()> {
    // SAFETY: the server passes its socket as standard input, which nothing else here uses.
    let socket = unsafe { UnixStream::from_raw_fd(0) };
    let mut requests = BufReader::new(&socket);
    let mut programs = Programs::default();
    let mut frame = Vec::new();
    loop {
        let (time, request) = wire::receive(&mut requests, &mut frame)?;
        let mut timer = Timer::start(time, batch_time(time, &request));
        match request {
            Request::Match { filter, payloads } => {
                let reply: MatchReply = programs.filter(filter).map(|filter| {
                    payloads.iter().inspect(|_| timer.next_payload()).map(|json| filter.matches(json.0)).collect()
                });
                wire::send(&socket, &reply)?;
            }
            Request::Fold { runs, payload_bytes_max } => {
                let reply = batch::fold(&runs, payload_bytes_max, &mut programs, &mut || timer.next_payload());
                wire::send(&socket, &reply)?;
            }
        }
    }
}

/// Has the kernel end this process once one payload, or the whole request, has used up its processor time.
struct Timer {
    per_payload: Duration,
    /// The reading of the processor clock at which the request is out of time.
    request_ends: Duration,
    set_at: Instant,
}

impl Timer {
    /// Setting the timer is a system call, so a run of quick payloads shares one setting.
    const SHARED_FOR: Duration = Duration::from_millis(5);

    fn start(per_payload: Duration, per_request: Duration) -> Self {
        set_timer(per_payload);
        Self { per_payload, request_ends: processor_time() + per_request, set_at: Instant::now() }
    }

    fn next_payload(&mut self) {
        if self.set_at.elapsed() >= Self::SHARED_FOR {
            match self.request_ends.checked_sub(processor_time()) {
                Some(left) => set_timer(self.per_payload.min(left)),
                // The timer fires only on a scheduler tick, which setting it anew could dodge for ever.
                None => kill_process(getpid(), Signal::PROF).expect("a process may signal itself"),
            }
            self.set_at = Instant::now();
        }
    }
}

impl Drop for Timer {
    /// What little is left of this request's time must not run out while the next is being read.
    fn drop(&mut self) {
        set_timer(Duration::from_hours(1));
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("processor time is not negative")
}

fn set_timer(left: Duration) {
    // To `setitimer`, zero would mean never.
    let left = left.max(Duration::from_micros(1));
    let timer = libc::itimerval {
        it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 },
        it_value: libc::timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() },
    };
    // SAFETY: `timer` is valid for the call, and the old value may be left out.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
}
