//! A blocking connection to the text port, and its line framing. Any I/O error or timeout fails the test.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

use socket2::Socket;

use super::{Info, WAIT_TIMEOUT, wait_until};

/// How [`Connection::reply`] shows a message with this body.
pub fn bulk(body: impl AsRef<str>) -> String {
    format!("${}\r\n{}", body.as_ref().len(), body.as_ref())
}

pub struct Connection {
    reader: BufReader<Socket>,
}

impl Connection {
    #[track_caller]
    pub fn tcp(addr: SocketAddr) -> Self {
        let stream = TcpStream::connect(addr).unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream.into())
    }

    #[track_caller]
    pub fn unix(path: impl AsRef<Path>) -> Self {
        Self::over(UnixStream::connect(path).unwrap().into())
    }

    pub fn over(socket: Socket) -> Self {
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self { reader: BufReader::new(socket) }
    }

    pub fn socket(&self) -> &Socket {
        self.reader.get_ref()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket().write_all(bytes.as_ref()).unwrap();
    }

    /// Writes one request, without waiting for its reply.
    #[track_caller]
    pub fn send(&mut self, request: impl AsRef<str>) {
        self.write(format!("{}\r\n", request.as_ref()));
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        self.try_bytes(count).unwrap()
    }

    fn try_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Checks the next bytes on the wire.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        // Line by line, so that a shorter reply shows as a difference and not as a timeout.
        for line in expected.split_inclusive(|&byte| byte == b'\n') {
            let mut found = Vec::new();
            self.reader.by_ref().take(line.len() as u64).read_until(b'\n', &mut found).unwrap();
            assert_eq!(found.escape_ascii().to_string(), line.escape_ascii().to_string());
        }
    }

    /// The next line, without its CRLF.
    #[track_caller]
    pub fn line(&mut self) -> String {
        self.try_line().unwrap()
    }

    fn try_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        if !line.ends_with('\n') {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(line.strip_suffix("\r\n").expect("a reply line ends in CRLF").into())
    }

    /// The next reply or delivery without its last CRLF, such as `+OK`, `+news:hi` or `$2\r\nhi`.
    #[track_caller]
    pub fn reply(&mut self) -> String {
        self.try_reply().unwrap()
    }

    /// [`Self::reply`], for a server that may go away.
    pub fn try_reply(&mut self) -> io::Result<String> {
        let line = self.try_line()?;
        let length = match line.as_bytes().first() {
            Some(b'$') => &line[1..],
            Some(b'>') => line.rsplit(' ').next().unwrap(),
            _ => return Ok(line),
        };
        let bytes = self.try_bytes(length.parse::<usize>().expect("a length") + 2)?;
        let body = bytes.strip_suffix(b"\r\n").expect("a body ends in CRLF");
        Ok(format!("{line}\r\n{}", String::from_utf8_lossy(body)))
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<str>) -> String {
        self.send(request);
        self.reply()
    }

    /// Sends each request in turn, and checks its reply byte for byte. The final CRLFs are implied.
    #[track_caller]
    pub fn converse(&mut self, exchanges: &[(&str, &str)]) {
        for (request, reply) in exchanges {
            println!("> {request:.80}");
            self.send(request);
            self.expect(format!("{reply}\r\n"));
        }
    }

    /// Sends all the requests as one pipeline, and reads one reply for each.
    #[track_caller]
    pub fn ask_all(&mut self, requests: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
        let requests: Vec<_> = requests.into_iter().map(|request| format!("{}\r\n", request.as_ref())).collect();
        let writer = self.write_in_background(requests.concat());
        let replies = requests.iter().map(|_| self.reply()).collect();
        writer.join().unwrap().unwrap();
        replies
    }

    /// Writes from another thread, so that a pipeline may be larger than every buffer on its way.
    pub fn write_in_background(&self, bytes: impl Into<Vec<u8>>) -> thread::JoinHandle<io::Result<()>> {
        let (mut socket, bytes) = (self.socket().try_clone().unwrap(), bytes.into());
        thread::spawn(move || socket.write_all(&bytes))
    }

    /// Asks for a bulk reply, and gives its body.
    #[track_caller]
    pub fn ask_body(&mut self, request: impl AsRef<str>) -> String {
        let reply = self.ask(request);
        assert!(reply.starts_with('$'), "expected a body, got {reply:?}");
        reply.split_once("\r\n").unwrap().1.into()
    }

    /// Asks for a list. A list has no terminator, so a `ping` behind it marks its end.
    #[track_caller]
    pub fn list(&mut self, request: &str) -> Vec<String> {
        self.write(format!("{request}\r\nping\r\n"));
        let first = self.line();
        let first = first.strip_prefix('+').unwrap_or_else(|| panic!("expected a list, got {first:?}")).to_owned();
        let rest = std::iter::repeat_with(|| self.line()).take_while(|line| line != "+PONG");
        Some(first).filter(|item| !item.is_empty()).into_iter().chain(rest).collect()
    }

    #[track_caller]
    pub fn info(&mut self) -> Info {
        Info::from_lines(self.list("info"))
    }

    /// Takes every message out of a queue.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let length = self.ask(format!("len {queue}"));
        let count = length.parse().unwrap_or_else(|_| panic!("len {queue}: {length}"));
        let replies = self.ask_all(std::iter::repeat_n(format!("recv {queue}"), count));
        replies.iter().map(|reply| reply.split_once("\r\n").unwrap_or_else(|| panic!("{reply}")).1.into()).collect()
    }

    /// Makes garbage until a checkpoint that began after this call has ended. Needs a small `checkpoint_garbage`.
    #[track_caller]
    pub fn force_checkpoint(&mut self) {
        let before = self.info().number("checkpoints");
        wait_until("two checkpoints end", || {
            assert_eq!(self.ask(format!("send garbage {}", "x".repeat(100_000))), "+OK");
            assert_eq!(self.ask("del garbage"), "+OK 1");
            self.info().number("checkpoints") >= before + 2
        });
    }

    /// Whether nothing arrives for this long, not even the end of the stream.
    pub fn is_silent_for(&mut self, time: Duration) -> bool {
        self.socket().set_read_timeout(Some(time)).unwrap();
        let silent = self.reader.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.socket().set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        silent
    }

    /// All that arrives until the server closes or resets the connection.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.reader.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the server left the connection open");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn half_close(&self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    /// Leaves with a TCP reset.
    pub fn reset(self) {
        self.socket().set_linger(Some(Duration::ZERO)).unwrap();
    }
}
