//! One socket to the server.

use futures_lite::future::poll_once;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::resp::{Decoder, Reply, command};
use super::{Error, Result};

const READ_BYTES_MIN: usize = 16 * 1024;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A refusal from the server is a [`Reply`] here. An `Err` means that the connection is of no further use.
pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

pub struct Reader {
    socket: ReadHalf<Box<dyn Socket>>,
    pub decoder: Decoder,
}

pub struct Writer(WriteHalf<Box<dyn Socket>>);

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        let (socket, writer) = tokio::io::split(socket);
        Self { reader: Reader { socket, decoder: Decoder::default() }, writer: Writer(writer) }
    }

    pub async fn call(&mut self, words: &[&[u8]]) -> Result<Reply> {
        // If the server has hung up, what it said last tells more than the failed write.
        let _ = self.writer.write(&command(words)).await;
        self.reader.next().await
    }

    /// Whether an idle connection is still good, as far as is known without a round trip.
    pub async fn is_open(&mut self) -> bool {
        poll_once(self.reader.next()).await.is_none()
    }
}

impl Reader {
    /// Cancelling this loses nothing.
    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            match self.decoder.next()? {
                Some(reply) => return Ok(reply),
                None => self.fill().await?,
            }
        }
    }

    pub async fn fill(&mut self) -> Result<()> {
        self.decoder.input.reserve(READ_BYTES_MIN);
        match self.socket.read_buf(&mut self.decoder.input).await.map_err(Error::from_io)? {
            0 => Err(Error::Interrupted("the server closed it".into())),
            _ => Ok(()),
        }
    }
}

impl Writer {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await.map_err(Error::from_io)?;
        self.0.flush().await.map_err(Error::from_io)
    }

    /// Tells the server that no more commands will come. It answers those that it has, and then closes.
    pub async fn finish(&mut self) -> Result<()> {
        self.0.shutdown().await.map_err(Error::from_io)
    }
}
