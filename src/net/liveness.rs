//! Tells a host that has vanished from a worker that has merely stopped reading.
//!
//! `TCP_USER_TIMEOUT` would close both. The kernel of a live host still answers our probes and retransmissions, however
//! full its buffers are, so a peer is judged by those alone.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use crate::shard::Core;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const SILENCE_MAX_MS: u32 = 40_000;
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// From `linux/tcp.h`, since Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// Shuts the socket down once the peer has left the kernel unanswered for 40 seconds, so that whoever reads or writes
/// it sees a close. It never ends.
pub async fn cut_off_if_vanished<T>(core: &Core, socket: BorrowedFd<'_>) -> T {
    // Most connections are gone before the first check, and need no probes.
    core.sleep(CHECK_INTERVAL).await;
    // A Unix socket takes no such options, and its peer cannot vanish.
    if keep_probing(socket).is_ok() {
        while !tcp_info(socket).is_ok_and(|info| is_unanswered(&info)) {
            core.sleep(CHECK_INTERVAL).await;
        }
        let socket = SockRef::from(&socket);
        let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket()).map(tracing::field::display);
        tracing::warn!(peer, "closed a connection whose host has stopped answering");
        _ = socket.set_linger(Some(Duration::ZERO));
        _ = socket.shutdown(Shutdown::Both);
    }
    std::future::pending().await
}

fn is_unanswered(info: &libc::tcp_info) -> bool {
    // A peer that is short of memory answers a retransmission without taking it, which leaves the count standing.
    let resent_in_vain = info.tcpi_retransmits >= 2 && info.tcpi_last_data_sent + 1000 < info.tcpi_last_ack_recv;
    info.tcpi_last_ack_recv >= SILENCE_MAX_MS && (info.tcpi_probes >= 2 || resent_in_vain)
}

/// Has the kernel ask after the peer every few seconds, whether the connection is quiet or the peer's window is shut.
fn keep_probing(socket: BorrowedFd<'_>) -> io::Result<()> {
    let keepalive = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    // An older kernel refuses this, and lets the probes of a shut window drift up to two minutes apart.
    let interval_ms = PROBE_INTERVAL.as_millis() as libc::c_int;
    let length = size_of_val(&interval_ms) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of a live integer. No library wraps this option.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const interval_ms).cast(), length)
    };
    Ok(())
}

fn tcp_info(socket: BorrowedFd<'_>) -> io::Result<libc::tcp_info> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct holds only integers, so zeros are a valid value, and the kernel writes at most `length` bytes.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let target = (&raw mut info).cast();
        match libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, target, &mut length) {
            0 => Ok(info),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
