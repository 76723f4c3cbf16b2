//! Standard input, whole or line by line.

use std::io::{self, IsTerminal};

use indicatif::ProgressBar;
use tokio::io::{AsyncReadExt, Stdin, stdin};

use super::Stop;
use crate::cli::progress;

const READ_BYTES: usize = 256 * 1024;

pub async fn whole() -> io::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        eprintln!("Reading from the terminal; end with Ctrl-D.");
    }
    let mut bytes = Vec::new();
    stdin().read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// UTF-8 text without its byte-order mark. UTF-16 of plain letters would pass for UTF-8, but for its zero bytes.
pub fn decode(bytes: &[u8]) -> Result<&str, Stop> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        Ok(_) => Err(Stop::failed("not UTF-8 text: it holds a zero byte, as UTF-16 and binary files do")),
        Err(_) => Err(Stop::failed("not UTF-8 text; save it as UTF-8, or convert it with iconv")),
    }
}

/// Lines that end in LF, CRLF, CR or nothing, in batches as they arrive. Blank ones are skipped.
pub struct Lines {
    input: Stdin,
    buffer: Vec<u8>,
    /// How much of the buffer the last batch was made from.
    used: usize,
    lines_seen: u64,
    ended_in_cr: bool,
    /// An invalid line, which is reported after the valid lines that precede it have been returned.
    pending_error: Option<Stop>,
    progress: ProgressBar,
}

impl Lines {
    pub fn from_stdin() -> Self {
        Self {
            input: stdin(),
            buffer: Vec::new(),
            used: 0,
            lines_seen: 0,
            ended_in_cr: false,
            pending_error: None,
            progress: progress(),
        }
    }

    /// The next lines, each with its number, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<(u64, &str)>>, Stop> {
        if let Some(error) = self.pending_error.take() {
            return Err(error);
        }
        self.buffer.drain(..self.used);
        self.used = loop {
            let searched = self.buffer.len();
            self.buffer.reserve(READ_BYTES);
            match (&mut self.input).take(READ_BYTES as u64).read_buf(&mut self.buffer).await? {
                0 if searched == 0 => return Ok(None),
                0 => break searched,
                count => self.progress.inc(count as u64),
            }
            if let Some(last_end) = memchr::memrchr2(b'\n', b'\r', &self.buffer[searched..]) {
                break searched + last_end + 1;
            }
        };
        let mut batch = Vec::new();
        for line in self.buffer[..self.used].split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.lines_seen += u64::from(!(self.ended_in_cr && line == b"\n"));
            self.ended_in_cr = line.ends_with(b"\r");
            match decode(line) {
                Ok(text) if text.trim().is_empty() => {}
                Ok(text) => batch.push((self.lines_seen, text.trim_end_matches(['\n', '\r']))),
                Err(stop) => {
                    self.pending_error = Some(stop.explained(|why| format!("line {}: {why}", self.lines_seen)));
                    break;
                }
            }
        }
        Ok(Some(batch))
    }
}

/// A pipe has a size of 0.
fn progress() -> ProgressBar {
    if io::stdin().is_terminal() {
        return ProgressBar::hidden();
    }
    let size = rustix::fs::fstat(io::stdin()).map_or(0, |file| file.st_size.unsigned_abs());
    progress::bytes("reading", (size > 0).then_some(size))
}
