//! Streams a backup from the server.

use bytes::{Buf, Bytes};

use super::connection::Connection;
use super::resp::command;
use super::{Client, Error, Result};

/// An archive of all that the server had stored when it was asked, which `ringpost restore` reads.
pub struct Backup {
    connection: Connection,
    size: u64,
    unread: u64,
}

impl Client {
    /// Begins a backup, on a connection of its own. The server first writes a checkpoint, which may take a while.
    pub async fn backup(&self) -> Result<Backup> {
        let mut connection = self.0.connector.connect().await?;
        connection.writer.write(&command(&[b"backup"])).await?;
        let reader = &mut connection.reader;
        let header_end = loop {
            match memchr::memchr(b'\n', &reader.decoder.input) {
                Some(end) => break end,
                None => reader.fill().await?,
            }
        };
        let header = reader.decoder.input[..header_end].strip_prefix(b"$");
        let Some(size) = header.and_then(|digits| str::from_utf8(digits).ok()?.trim_end().parse().ok()) else {
            reader.next().await?.accepted()?;
            return Err(Error::Interrupted("the reply to `backup` is not an archive".into()));
        };
        reader.decoder.input.advance(header_end + 1);
        Ok(Backup { connection, size, unread: size })
    }
}

impl Backup {
    /// The archive's size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The next bytes of the archive, or `None` once all have come.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        if self.unread == 0 {
            return Ok(None);
        }
        let reader = &mut self.connection.reader;
        if reader.decoder.input.is_empty() {
            reader.decoder.input.reserve(256 * 1024);
            reader.fill().await?;
        }
        let length = self.unread.min(reader.decoder.input.len() as u64);
        self.unread -= length;
        Ok(Some(reader.decoder.input.split_to(length as usize).freeze()))
    }
}
