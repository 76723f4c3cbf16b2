//! The server starts wherever io_uring is blocked, unless `server.io_backend` requires it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, geteuid};

use crate::support::{Finished, Server, Setup};

const FALLBACK_MESSAGE: &str = "falling back to epoll";
const IO_URING_SYSCALLS: [libc::c_long; 3] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

fn create_setup(backend: &str) -> Setup {
    Setup::new().set("server.io_backend", backend)
}

/// Starts a server under a seccomp filter that returns `action` for each of `syscalls`.
fn spawn_with_filter(setup: &Setup, syscalls: &[libc::c_long], action: u32) -> Result<Server, Finished> {
    let instruction = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut instructions = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &syscall in syscalls {
        instructions.push(instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, syscall as u32, 1));
        instructions.push(instruction(libc::BPF_RET | libc::BPF_K, action, 0));
    }
    instructions.push(instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    let install_filter = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
        // SAFETY: the kernel copies `program` and `instructions`, which outlive the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    let mut command = setup.command();
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(install_filter) };
    Server::spawn(setup, command)
}

/// Starts an in-memory server with a memlock limit, as an unprivileged user: root is exempt from the limit.
fn spawn_with_memlock_limit(setup: Setup, limit_bytes: u64) -> Result<Server, Finished> {
    let setup = setup.memory().limit(Resource::Memlock, limit_bytes, Some(limit_bytes));
    let mut command = setup.command();
    if geteuid().is_root() {
        // The build directory may be inaccessible to that user, so the binary is executed through a descriptor.
        let binary = fs::File::open(command.get_program()).unwrap();
        let mut unprivileged = Command::new("/proc/self/fd/0");
        unprivileged.args(command.get_args()).env_clear().current_dir("/").stdin(binary).uid(65534).gid(65534);
        unprivileged.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
        let limit = rustix::process::Rlimit { current: Some(limit_bytes), maximum: Some(limit_bytes) };
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { unprivileged.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Memlock, limit)?)) };
        command = unprivileged;
    }
    Server::spawn(&setup, command)
}

fn count_rings(server: &Server) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    targets.filter(|target| target.as_os_str() == "anon_inode:[io_uring]").count()
}

/// Checks that every core serves on epoll, and that exactly one log line gives `expected_reason`.
#[track_caller]
fn assert_fallback(server: &mut Server, expected_reason: &str) {
    server.assert_healthy();
    assert_eq!(count_rings(server), 0);
    assert_eq!(server.info().text("io_backend"), "epoll");
    server.stop();
    let logs = server.logs();
    let lines: Vec<_> = logs.lines().filter(|line| line.contains("io_uring") || line.contains("epoll")).collect();
    assert!(matches!(lines[..], [line] if line.contains(FALLBACK_MESSAGE) && line.contains(expected_reason)), "{logs}");
}

#[test]
fn io_uring_is_used_where_it_is_available() {
    for backend in ["auto", "io_uring"] {
        let mut server = create_setup(backend).start();
        server.assert_healthy();
        assert!(count_rings(&server) >= server.cores());
        assert_eq!(server.info().text("io_backend"), "io_uring");
        server.stop();
        assert!(!server.logs().contains(FALLBACK_MESSAGE));
    }
}

#[test]
fn the_epoll_backend_makes_no_io_uring_system_call() {
    let mut server =
        spawn_with_filter(&create_setup("epoll"), &IO_URING_SYSCALLS, libc::SECCOMP_RET_KILL_PROCESS).unwrap();
    server.assert_healthy();
    server.assert_idle();
    server.stop();
    assert!(!server.logs().contains(FALLBACK_MESSAGE));
}

#[test]
fn a_seccomp_filter_that_blocks_io_uring_causes_a_fallback_to_epoll() {
    for (syscalls, errno) in [
        (IO_URING_SYSCALLS.as_slice(), libc::EPERM),
        (&IO_URING_SYSCALLS, libc::ENOSYS),
        (&[libc::SYS_io_uring_register], libc::EPERM),
    ] {
        let setup = create_setup("auto").set("storage.sync", "always");
        let mut server = spawn_with_filter(&setup, syscalls, libc::SECCOMP_RET_ERRNO | errno as u32).unwrap();
        assert_eq!(server.connect().ask("send stored body"), "+OK");
        assert_fallback(&mut server, &format!("os error {errno}"));
        server.restart();
        assert_eq!(server.connect().drain("stored"), ["body"]);
    }
}

#[test]
fn a_memlock_limit_that_fits_no_ring_causes_a_fallback_to_epoll() {
    for limit_bytes in [0, 64 << 10] {
        assert_fallback(&mut spawn_with_memlock_limit(create_setup("auto"), limit_bytes).unwrap(), "memlock limit");
    }
}

#[test]
fn a_memlock_limit_that_fits_only_some_rings_puts_every_core_on_epoll() {
    // Each core has three rings of at least 16 KiB.
    let mut server = spawn_with_memlock_limit(create_setup("auto").cores(16), 512 << 10).unwrap();
    match count_rings(&server) {
        // Not every kernel charges rings to this limit.
        48 => server.assert_healthy(),
        _ => assert_fallback(&mut server, "memlock limit"),
    }
}

#[test]
fn a_server_that_requires_io_uring_explains_why_it_cannot_start_and_keeps_its_data() {
    let mut server = create_setup("io_uring").start();
    assert_eq!(server.connect().ask("send stored body"), "+OK");
    server.kill();
    let result = spawn_with_filter(server.setup(), &IO_URING_SYSCALLS, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    let failure = result.err().expect("the start must fail").failed().saying("seccomp");
    assert_eq!(failure.stderr.lines().filter(|line| line.contains("io_uring")).count(), 1, "{failure:#?}");
    server.restart();
    assert_eq!(server.connect().drain("stored"), ["body"]);

    let result = spawn_with_memlock_limit(create_setup("io_uring"), 4096);
    result.err().expect("the start must fail").failed().saying("LimitMEMLOCK");
}

#[test]
fn an_unknown_backend_is_rejected() {
    create_setup("kqueue").refused().saying("io_backend").saying("epoll");
}
