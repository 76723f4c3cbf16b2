//! Ways into the parsers for the fuzz targets under `tests/fuzz`.

use crate::log::{self, File, Frame, FrameReader, FrameWriter, QueueReplay, Record};
use crate::protocol::{Command, Decoded, Dialect, Parser};

/// Describes each request in `input`, and the error that ends it, when it arrives in two pieces.
pub fn parse_requests(input: &[u8], cut: usize) -> Vec<String> {
    const MESSAGE_BYTES_MAX: usize = 64;
    let (mut parser, mut start, mut described) = (Parser::new(MESSAGE_BYTES_MAX), 0, Vec::new());
    for end in [cut.min(input.len()), input.len()] {
        loop {
            let (request, length) = match parser.parse(&input[start..end]) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => break,
                Err(error) => return [described, vec![error.to_string()]].concat(),
            };
            start += length;
            described.extend(request.map(|it| match Command::decode(&it, Dialect::Line, MESSAGE_BYTES_MAX) {
                Decoded::Command(command) => format!("{command:?}"),
                Decoded::Refused(refusal) => refusal.to_string(),
                Decoded::Other => format!("{:?} {:?}", it.verb, it.arguments.collect::<Vec<_>>()),
            }));
        }
    }
    described
}

/// Reads a file that holds `bytes` between two whole frames, which must both be found, and nothing else.
pub fn read_frames(bytes: &[u8]) {
    // Given a fixed salt, a fuzzer learns the checksums from the comparisons, and writes a genuine frame.
    let salt = xxhash_rust::xxh3::xxh3_64(bytes);
    let memory = rustix::fs::memfd_create("frames", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let file = std::sync::Arc::new(std::fs::File::from(memory));
    let (mut writer, mut frame) = (FrameWriter::new(file.clone(), salt), Frame::default());
    let mut starts = Vec::new();
    for record in [Record::EndOfFile, Record::Jobs(bytes), Record::EndOfFile] {
        starts.push(writer.length());
        frame.put(record);
        writer.write(&mut frame, writer.length()).unwrap();
    }
    // The fuzzer's bytes overwrite the middle frame from its header on.
    let (damaged, last, mut replaced) = (starts[1], starts[2], vec![0; bytes.len()]);
    file.read_exact_at(&mut replaced, damaged).and_then(|()| file.write_all_at(bytes, damaged)).unwrap();
    let is_damaged = replaced != bytes;

    let mut reader = FrameReader::new(&*file, salt, writer.length());
    assert!(reader.frame_at(0).unwrap().is_some());
    assert_eq!(reader.find_frame(1).unwrap(), Some(if is_damaged { last } else { damaged }));
    assert!(reader.was_synced_beyond(damaged).unwrap());
}

/// Replays `body` as that of a frame whose checksums hold, and drains the queues that it makes.
pub fn decode_records(body: &[u8]) {
    let mut replay = QueueReplay::default();
    for record in log::records(body).flatten() {
        if let Record::Queue { name, change } = record {
            _ = replay.apply(name, change);
        }
    }
    let mut queues = replay.finish();
    let rows: Vec<_> = queues.table().iter().filter_map(|(name, _)| queues.table().find(name.as_bytes())).collect();
    for row in rows {
        while queues.pop(row, |front| front.copy_to(&mut Vec::new())) {}
    }
    assert_eq!(queues.totals().messages, 0);
}
