//! Frames: the checksummed, atomic units of which every data file is made.
//!
//! ```text
//! body length u32 | synced u64 | body checksum u32 | header checksum u32 | body
//! ```
//!
//! `synced` is how much of the file was known to be on disk when the frame was written. The header's checksum also
//! covers the file's salt and the frame's offset, so that neither a message nor a stale block can pass for a frame.

use std::io;
use std::sync::Arc;

use super::File;

pub const HEADER_BYTES: usize = 20;
const READ_BYTES: usize = 256 * 1024;

/// A frame being filled with records.
pub struct Frame {
    pub(super) bytes: Vec<u8>,
}

impl Default for Frame {
    fn default() -> Frame {
        Frame { bytes: vec![0; HEADER_BYTES] }
    }
}

impl Frame {
    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.bytes.len() - HEADER_BYTES
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Takes over the records of a large frame, without copying them. They come first.
    pub fn put_first(&mut self, mut large: Frame) {
        large.bytes.extend_from_slice(&self.bytes[HEADER_BYTES..]);
        *self = large;
    }

    pub fn clear(&mut self) {
        self.bytes.truncate(HEADER_BYTES);
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to(4096);
    }
}

fn header_checksum(salt: u64, offset: u64, fields: &[u8]) -> u32 {
    let mut covered = [0; 32];
    covered[..8].copy_from_slice(&salt.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&fields[..16]);
    crc32fast::hash(&covered)
}

/// Appends frames to a file.
pub struct FrameWriter {
    pub file: Arc<dyn File>,
    salt: u64,
    length: u64,
}

impl FrameWriter {
    pub fn new(empty_file: Arc<dyn File>, salt: u64) -> FrameWriter {
        FrameWriter { file: empty_file, salt, length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Writes the frame and empties it. After an error the file may end in a part of it, and must take no more.
    pub fn write(&mut self, frame: &mut Frame, synced: u64) -> io::Result<()> {
        let (header, body) = frame.bytes.split_at_mut(HEADER_BYTES);
        let body_length = u32::try_from(body.len()).map_err(io::Error::other)?;
        header[..4].copy_from_slice(&body_length.to_le_bytes());
        header[4..12].copy_from_slice(&synced.to_le_bytes());
        header[12..16].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let checksum = header_checksum(self.salt, self.length, header);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        self.file.write_all_at(&frame.bytes, self.length)?;
        self.length += frame.bytes.len() as u64;
        frame.clear();
        Ok(())
    }

    /// Cuts off all beyond the last frame, so that the file's own length can be listed as final, and syncs.
    pub fn finish(&self) -> io::Result<()> {
        self.file.truncate(self.length)?;
        self.file.sync()
    }
}

/// A frame whose checksums hold.
pub struct WholeFrame<'a> {
    pub synced: u64,
    pub body: &'a [u8],
}

impl WholeFrame<'_> {
    pub fn size(&self) -> u64 {
        (HEADER_BYTES + self.body.len()) as u64
    }
}

/// Reads the frames in the first `length` bytes of a file.
pub struct FrameReader<'a> {
    file: &'a dyn File,
    salt: u64,
    length: u64,
    buffer: Vec<u8>,
    buffered: std::ops::Range<u64>,
}

impl<'a> FrameReader<'a> {
    pub fn new(file: &'a dyn File, salt: u64, length: u64) -> FrameReader<'a> {
        FrameReader { file, salt, length, buffer: Vec::new(), buffered: 0..0 }
    }

    /// The frame that starts at `offset`, if a whole one does.
    pub fn frame_at(&mut self, offset: u64) -> io::Result<Option<WholeFrame<'_>>> {
        let (salt, rest) = (self.salt, self.length.saturating_sub(offset));
        let Some(room) = rest.checked_sub(HEADER_BYTES as u64) else { return Ok(None) };
        let header = self.read(offset, HEADER_BYTES)?;
        let number = |at: usize| u32::from_le_bytes(*header[at..].first_chunk().expect("within the header"));
        let (body_length, body_checksum) = (number(0), number(12));
        let synced = u64::from(number(4)) | u64::from(number(8)) << 32;
        if u64::from(body_length) > room || synced > offset || number(16) != header_checksum(salt, offset, header) {
            return Ok(None);
        }
        let body = &self.read(offset, HEADER_BYTES + body_length as usize)?[HEADER_BYTES..];
        Ok((crc32fast::hash(body) == body_checksum).then_some(WholeFrame { synced, body }))
    }

    /// Where the first whole frame at or after `offset` starts.
    pub fn find_frame(&mut self, offset: u64) -> io::Result<Option<u64>> {
        for candidate in offset..self.length {
            if self.frame_at(candidate)?.is_some() {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// Whether any frame from `offset` on says that the file was synced beyond `offset`.
    pub fn was_synced_beyond(&mut self, offset: u64) -> io::Result<bool> {
        // Zeros hold no such frame, and are slow to search.
        if self.is_blank_from(offset)? {
            return Ok(false);
        }
        let mut next = offset;
        while let Some(start) = self.find_frame(next)? {
            let frame = self.frame_at(start)?.ok_or(io::ErrorKind::InvalidData)?;
            if frame.synced > offset {
                return Ok(true);
            }
            next = start + frame.size();
        }
        Ok(false)
    }

    /// Whether there are only zeros from `offset` on.
    pub fn is_blank_from(&mut self, offset: u64) -> io::Result<bool> {
        for start in (offset..self.length).step_by(READ_BYTES / 4) {
            let piece = self.read(start, (self.length - start).min(READ_BYTES as u64 / 4) as usize)?;
            if piece.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        if offset < self.buffered.start || offset + length as u64 > self.buffered.end {
            // A large frame is read with just the next header, so that little is read twice.
            let wanted = if length > READ_BYTES / 4 { length + HEADER_BYTES } else { READ_BYTES };
            let size = (self.length - offset).min(wanted as u64) as usize;
            self.buffer.resize(size.max(self.buffer.len()), 0);
            self.file.read_exact_at(&mut self.buffer[..size], offset)?;
            self.buffered = offset..offset + size as u64;
        }
        Ok(&self.buffer[(offset - self.buffered.start) as usize..][..length])
    }
}
