//! One connection's encryption, between its socket and its protocol.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use rustls::pki_types::CertificateDer;
use rustls::{ServerConfig, ServerConnection};

use crate::runtime::Socket;

const RECEIVE_BYTES: usize = 128 * 1024;

thread_local! {
    /// Left to itself, rustls would make a system call for every 4 KiB.
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(RECEIVE_BYTES));
}

/// It decrypts all that it reads, so the socket's readiness says all that there is to wait for.
pub struct Session {
    connection: ServerConnection,
    /// Requests that arrived with the handshake's last message.
    early: Vec<u8>,
    /// How many of the caller's bytes are encrypted, and not yet reported as sent.
    encrypted_bytes: usize,
    has_input_ended: bool,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> io::Result<Self> {
        let connection = ServerConnection::new(config).map_err(io::Error::other)?;
        Ok(Self { connection, early: Vec::new(), encrypted_bytes: 0, has_input_ended: false })
    }

    pub fn poll_handshake(&mut self, context: &mut Context<'_>, socket: &Socket) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(context, socket))?;
            if !self.connection.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.has_input_ended {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            let mut early = Vec::new();
            ready!(self.poll_decrypt(context, socket, &mut early, |_| ()))?;
            self.early.append(&mut early);
        }
    }

    /// The client's certificate and its intermediates, if it showed any.
    pub fn client_certificates(&self) -> &[CertificateDer<'static>] {
        self.connection.peer_certificates().unwrap_or_default()
    }

    /// As [`Socket::poll_receive`]. An end without TLS's own notice is still an end: both protocols frame requests.
    pub fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        socket: &Socket,
        plaintext: &mut Vec<u8>,
        mut make_room: impl FnMut(&mut Vec<u8>),
    ) -> Poll<io::Result<usize>> {
        let before = plaintext.len();
        plaintext.extend(std::mem::take(&mut self.early));
        while plaintext.len() == before && !self.has_input_ended {
            ready!(self.poll_decrypt(context, socket, plaintext, &mut make_room))?;
        }
        Poll::Ready(Ok(plaintext.len() - before))
    }

    /// Counts bytes as sent only once the socket has them, so nothing needs flushing. After `Pending`, the next call
    /// must start with the same bytes, as it does for any writer that keeps a queue.
    pub fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        socket: &Socket,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.encrypted_bytes == 0 {
            ready!(self.poll_flush(context, socket))?;
            self.encrypted_bytes = self.connection.writer().write_vectored(slices)?;
        }
        ready!(self.poll_flush(context, socket))?;
        let sent = self.encrypted_bytes.min(slices.iter().map(|slice| slice.len()).sum());
        self.encrypted_bytes -= sent;
        Poll::Ready(Ok(sent))
    }

    /// Tells the client that nothing more will come, if the socket has room to.
    pub fn end_output(&mut self, socket: &Socket) {
        self.connection.send_close_notify();
        self.send_last_words(socket);
    }

    fn poll_decrypt(
        &mut self,
        context: &mut Context<'_>,
        socket: &Socket,
        plaintext: &mut Vec<u8>,
        make_room: impl FnOnce(&mut Vec<u8>),
    ) -> Poll<io::Result<()>> {
        // Only once there is plaintext, so that half a record holds no buffer.
        let mut make_room = Some(make_room);
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            self.has_input_ended = ready!(socket.poll_receive(context, ciphertext, Vec::clear))? == 0;
            let mut unread = &ciphertext[..];
            while !unread.is_empty() && !self.has_input_ended {
                self.connection.read_tls(&mut unread)?;
                let state = self.connection.process_new_packets().map_err(|error| {
                    self.send_last_words(socket);
                    io::Error::new(ErrorKind::InvalidData, error)
                })?;
                self.has_input_ended = state.peer_has_closed();
                let mut reader = self.connection.reader();
                while let Ok(record @ [_, ..]) = reader.fill_buf() {
                    let length = record.len();
                    make_room.take().into_iter().for_each(|make_room| make_room(plaintext));
                    plaintext.extend_from_slice(record);
                    reader.consume(length);
                }
            }
            Poll::Ready(Ok(()))
        })
    }

    fn poll_flush(&mut self, context: &mut Context<'_>, socket: &Socket) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Sender { context, socket }) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                written => written?,
            };
        }
        Poll::Ready(Ok(()))
    }

    /// The connection is ending, so an alert that the socket has no room for is not waited on.
    fn send_last_words(&mut self, socket: &Socket) {
        _ = self.poll_flush(&mut Context::from_waker(Waker::noop()), socket);
    }
}

/// A socket as rustls writes to it, with `WouldBlock` for `Pending`.
struct Sender<'a, 'waker> {
    context: &'a mut Context<'waker>,
    socket: &'a Socket,
}

impl Write for Sender<'_, '_> {
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.socket.poll_send(self.context, slices) {
            Poll::Ready(sent) => sent,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
