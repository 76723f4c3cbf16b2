//! Listening sockets. None shares its address, so a second server on it is refused.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::Service;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// What the kernel may hold that a client has no room for yet. It would take megabytes for each slow subscriber, where
/// ours is one copy for all of them.
const UNSENT_BYTES_MAX: u32 = 512 * 1024;

/// An address could not be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; stop what is using it, or change {setting}")]
pub struct ListenError {
    address: String,
    setting: &'static str,
    source: io::Error,
}

pub struct Listener {
    pub socket: Socket,
    pub service: Service,
    /// For a Unix socket, whose file goes when this does.
    pub file: Option<SocketFile>,
}

pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl Listener {
    /// Also gives the address, which says what port 0 turned into. `setting` names the port in an error.
    pub fn tcp(
        address: SocketAddr,
        service: Service,
        setting: &'static str,
    ) -> Result<(Listener, SocketAddr), ListenError> {
        let listen = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
            socket.set_reuse_address(true)?;
            // Accepted sockets inherit these.
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_notsent_lowat(UNSENT_BYTES_MAX)?;
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(address);
            Ok((Listener { socket, service, file: None }, bound))
        };
        listen().map_err(|source| ListenError { address: address.to_string(), setting, source })
    }

    /// Only the server's own user may connect.
    pub fn unix(path: &Path) -> Result<Listener, ListenError> {
        let listen = || {
            let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
            if is_socket && UnixStream::connect(path).is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused) {
                // A server that was killed left it.
                fs::remove_file(path)?;
            }
            let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            socket.bind(&SockAddr::unix(path)?)?;
            let file = Some(SocketFile(path.into()));
            // No one can connect before `listen`.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            socket.listen(BACKLOG)?;
            Ok(Listener { socket, service: Service::Text, file })
        };
        listen().map_err(|source| ListenError {
            address: path.display().to_string(),
            setting: "server.unix_socket",
            source,
        })
    }
}
