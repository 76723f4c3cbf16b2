use std::borrow::Cow;
use std::sync::Arc;

use fastrand::Rng;

use super::Record;
use crate::job::cron::{Entry, EntrySpec, GroupHead, Pause, StoredEntry};
use crate::job::payload::{Format, Payload};
use crate::job::stored::{Job, State};
use crate::job::{
    Backoff, Batch, ErrorRecord, JobId, Key, Name, NewJob, Options, Progress, Retention, Status, UniqueScope,
};
use crate::log;

fn parse_name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn encode_records(records: &[Record<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    records.iter().for_each(|record| record.write(&mut bytes));
    bytes
}

fn decode_records(bytes: &[u8]) -> Result<Vec<Record<'static>>, String> {
    let mut records = Vec::new();
    Record::read_all(bytes, |record| records.push(record)).map_err(|error| error.to_string())?;
    Ok(records)
}

fn build_state(status: Status, options: Option<Options>, progress: Option<Progress>) -> State {
    let open = matches!(options, Some(Options { key: Some(Key::Batch(_)), .. }));
    let (options, progress) = (options.map(Arc::new), progress.map(Box::new));
    State { version: 1, queue: parse_name("mail"), priority: 300, status, open, ready_at: 1 << 42, options, progress }
}

fn build_job_record(id_bits: u64, payload: Payload, state: State) -> Record<'static> {
    Record::Job(Cow::Owned(Job { id: JobId::from_bits(id_bits), kind: parse_name("send"), payload, state }))
}

/// Every record kind, variant and optional field, with its bytes as release 0.1.0 stores them. The fields of a record
/// have distinct values, so that exchanging two of them changes the bytes.
fn get_golden_records() -> Vec<(Record<'static>, &'static [u8])> {
    let json = || Payload::from_stored(Format::Json, b"[1]");
    let msgpack = || Payload::from_stored(Format::MessagePack, b"\x91\x01");
    let unique_options =
        |key: &str, scope| Options { key: Some(Key::Unique { key: key.into(), scope }), ..Options::default() };
    let full_options = || Options {
        retry_limit: Some(2),
        backoff: Some(Backoff { base_ms: 3, exponent: 2.5, jitter_ms: 4 }),
        retention: Some(Retention { completed_ms: Some(5), dead_ms: Some(6) }),
        timeout_ms: Some(7),
        ..unique_options("a", UniqueScope::Exists)
    };
    let batch_options = Options {
        retention: Some(Retention::default()),
        key: Some(Key::Batch(Batch { key: "b".into(), when: "true".into(), fold: "$new".into() })),
        ..Options::default()
    };
    let full_progress = Progress {
        attempts: 8,
        lost_deliveries: 9,
        dequeued_at: Some(10),
        failed_at: Some(11),
        completed_at: Some(12),
        purge_at: Some(1 << 43),
    };
    let state_record = |id_bits, status, options, progress| {
        Record::State(JobId::from_bits(id_bits), Cow::Owned(build_state(status, options, progress)))
    };
    let error_record = |attempt, error_type: Option<&str>, backtrace: Option<&str>| {
        let (error_type, backtrace) = (error_type.map(Into::into), backtrace.map(Into::into));
        let error =
            ErrorRecord { attempt, message: "boom".into(), error_type, backtrace, dequeued_at: 3, failed_at: 4 };
        Record::Error(JobId::from_bits(22), Cow::Owned(error))
    };
    let group_record = |name: &'static str, head: Option<_>| Record::Group {
        name: name.into(),
        version: 5,
        head: head.map(Cow::Owned),
    };
    let entry_record = |name: &'static str, entry: Option<Entry>| {
        let entry = entry.map(|entry| Cow::Owned(StoredEntry { entry, position: 14 }));
        Record::Entry { group: "g".into(), name: name.into(), version: 15, entry }
    };
    let full_pause = Pause { paused: true, paused_at: Some(8), resumed_at: Some(9) };
    let (queue, kind) = (parse_name("mail"), parse_name("send"));
    let job = NewJob { queue, kind, payload: json(), priority: 300, ready_at: None, options: None };
    let minimal_spec =
        EntrySpec { name: "e".into(), expression: "0 3 * * *".into(), timezone: None, paused: None, job };
    let full_spec = EntrySpec {
        name: "f".into(),
        timezone: Some("UTC".into()),
        paused: Some(false),
        job: NewJob {
            payload: msgpack(),
            ready_at: Some(1),
            options: full_options().shared(),
            ..minimal_spec.job.clone()
        },
        ..minimal_spec.clone()
    };
    let minimal_entry =
        Entry { spec: minimal_spec.into(), pause: Pause::default(), next_enqueue_at: None, last_enqueue_at: None };
    let full_entry =
        Entry { spec: full_spec.into(), pause: full_pause, next_enqueue_at: Some(10), last_enqueue_at: Some(11) };

    vec![
        (
            build_job_record(20, json(), build_state(Status::Scheduled, None, None)),
            b"\x81\xa3Job\x94\x14\xa4send\xa3[1]\
              \x98\x01\xa4mail\xcd\x01\x2c\xa9Scheduled\xc2\xcf\0\0\x04\0\0\0\0\0\xc0\xc0",
        ),
        (
            build_job_record(22, msgpack(), build_state(Status::Completed, Some(full_options()), Some(full_progress))),
            b"\x81\xa3Job\x94\x16\xa4send\xc4\x02\x91\x01\
              \x98\x01\xa4mail\xcd\x01\x2c\xa9Completed\xc2\xcf\0\0\x04\0\0\0\0\0\
              \x95\x02\x93\x03\xca\x40\x20\0\0\x04\x92\x05\x06\x07\x81\xa6Unique\x92\xa1a\xa6Exists\
              \x96\x08\x09\x0a\x0b\x0c\xcf\0\0\x08\0\0\0\0\0",
        ),
        (
            build_job_record(24, json(), build_state(Status::Ready, Some(batch_options), Some(Progress::default()))),
            b"\x81\xa3Job\x94\x18\xa4send\xa3[1]\
              \x98\x01\xa4mail\xcd\x01\x2c\xa5Ready\xc3\xcf\0\0\x04\0\0\0\0\0\
              \x95\xc0\xc0\x92\xc0\xc0\xc0\x81\xa5Batch\x93\xa1b\xa4true\xa4$new\
              \x96\0\0\xc0\xc0\xc0\xc0",
        ),
        (
            state_record(26, Status::InFlight, Some(unique_options("c", UniqueScope::Queued)), None),
            b"\x81\xa5State\x92\x1a\x98\x01\xa4mail\xcd\x01\x2c\xa8InFlight\xc2\xcf\0\0\x04\0\0\0\0\0\
              \x95\xc0\xc0\xc0\xc0\x81\xa6Unique\x92\xa1c\xa6Queued\xc0",
        ),
        (
            state_record(28, Status::Dead, Some(unique_options("d", UniqueScope::Active)), None),
            b"\x81\xa5State\x92\x1c\x98\x01\xa4mail\xcd\x01\x2c\xa4Dead\xc2\xcf\0\0\x04\0\0\0\0\0\
              \x95\xc0\xc0\xc0\xc0\x81\xa6Unique\x92\xa1d\xa6Active\xc0",
        ),
        (
            state_record(30, Status::Ready, Some(Options { retry_limit: Some(2), ..Options::default() }), None),
            b"\x81\xa5State\x92\x1e\x98\x01\xa4mail\xcd\x01\x2c\xa5Ready\xc2\xcf\0\0\x04\0\0\0\0\0\
              \x95\x02\xc0\xc0\xc0\xc0\xc0",
        ),
        (error_record(1, None, None), b"\x81\xa5Error\x92\x16\x96\x01\xa4boom\xc0\xc0\x03\x04"),
        (error_record(2, Some("Io"), Some("main")), b"\x81\xa5Error\x92\x16\x96\x02\xa4boom\xa2Io\xa4main\x03\x04"),
        (Record::Gone(JobId::from_bits(32)), b"\x81\xa4Gone\x20"),
        (Record::Paused { queue: parse_name("mail"), version: 2, paused: true }, b"\x81\xa6Paused\x93\xa4mail\x02\xc3"),
        (Record::Floor { ids: 1, leases: 2 }, b"\x81\xa5Floor\x92\x01\x02"),
        (
            group_record("g", Some(GroupHead { timezone: Some("UTC".into()), pause: full_pause, created: 4 })),
            b"\x81\xa5Group\x93\xa1g\x05\x93\xa3UTC\x93\xc3\x08\x09\x04",
        ),
        (
            group_record("h", Some(GroupHead { timezone: None, pause: Pause::default(), created: 4 })),
            b"\x81\xa5Group\x93\xa1h\x05\x93\xc0\x93\xc2\xc0\xc0\x04",
        ),
        (group_record("i", None), b"\x81\xa5Group\x93\xa1i\x05\xc0"),
        (
            entry_record("e", Some(minimal_entry)),
            b"\x81\xa5Entry\x94\xa1g\xa1e\x0f\x92\x94\x95\xa1e\xa90 3 * * *\xc0\xc0\
              \x96\xa4mail\xa4send\xa3[1]\xcd\x01\x2c\xc0\xc0\
              \x93\xc2\xc0\xc0\xc0\xc0\x0e",
        ),
        (
            entry_record("f", Some(full_entry)),
            b"\x81\xa5Entry\x94\xa1g\xa1f\x0f\x92\x94\x95\xa1f\xa90 3 * * *\xa3UTC\xc2\
              \x96\xa4mail\xa4send\xc4\x02\x91\x01\xcd\x01\x2c\x01\
              \x95\x02\x93\x03\xca\x40\x20\0\0\x04\x92\x05\x06\x07\x81\xa6Unique\x92\xa1a\xa6Exists\
              \x93\xc3\x08\x09\x0a\x0b\x0e",
        ),
        (entry_record("x", None), b"\x81\xa5Entry\x94\xa1g\xa1x\x0f\xc0"),
    ]
}

#[test]
fn every_record_kind_has_its_golden_bytes() {
    for (record, expected_bytes) in get_golden_records() {
        let records = [record];
        let bytes = encode_records(&records);
        assert_eq!(bytes.escape_ascii().to_string(), expected_bytes.escape_ascii().to_string());
        assert_eq!(decode_records(expected_bytes).unwrap(), records);
    }
}

#[test]
fn records_written_by_the_first_release_encode_to_the_same_bytes() {
    let directory = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storage/format-1"));
    let manifest = log::Manifest::decode(&std::fs::read(directory.join("manifest")).unwrap(), directory).unwrap();
    let mut record_kinds = std::collections::HashSet::new();
    for (file_name, listed_file) in manifest.named_files() {
        let file = std::fs::File::open(directory.join(&file_name)).unwrap();
        let mut reader = log::FrameReader::new(&file, listed_file.salt, file.metadata().unwrap().len());
        let mut offset = 0;
        while let Some(frame) = reader.frame_at(offset).unwrap() {
            for log_record in log::records(frame.body) {
                let log::Record::Jobs(bytes) = log_record.unwrap() else { continue };
                let records = decode_records(bytes).unwrap();
                assert_eq!(encode_records(&records), bytes, "{file_name}, offset {offset}");
                record_kinds.extend(records.iter().map(std::mem::discriminant));
            }
            offset += frame.size();
        }
    }
    assert_eq!(record_kinds.len(), 8);
}

#[test]
fn a_truncated_or_malformed_record_is_an_error() {
    for (record, bytes) in get_golden_records() {
        for length in 1..bytes.len() {
            assert!(decode_records(&[bytes, &bytes[..length]].concat()).is_err(), "{length} bytes of {record:?}");
        }
    }
    for bytes in [&b"\xc0"[..], b"\xc1", b"\x81\xa5Other\x01", b"\x81\xa6Paused\x93\xa1*\x02\xc3"] {
        assert!(decode_records(bytes).is_err(), "{}", bytes.escape_ascii());
    }
}

struct RecordGenerator(Rng);

impl RecordGenerator {
    /// Covers every MessagePack integer width.
    fn generate_u64(&mut self) -> u64 {
        self.0.u64(..) >> self.0.u32(..64)
    }

    fn generate_u32(&mut self) -> u32 {
        self.generate_u64() as u32
    }

    fn generate_option<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| generate(self))
    }

    fn generate_time(&mut self) -> Option<u64> {
        self.generate_option(Self::generate_u64)
    }

    fn generate_text(&mut self) -> String {
        let length = self.0.usize(..300) >> self.0.u32(..8);
        (0..length).map(|_| self.0.choice(['a', 'Z', ' ', 'é', '😀']).unwrap()).collect()
    }

    fn generate_name(&mut self) -> Name {
        parse_name(&(self.generate_text() + "n"))
    }

    fn generate_payload(&mut self) -> Payload {
        let text = self.generate_text();
        if self.0.bool() {
            Payload::parse(Format::Json, &serde_json::to_vec(&text).unwrap()).unwrap()
        } else {
            Payload::parse(Format::MessagePack, &rmp_serde::to_vec(&text).unwrap()).unwrap()
        }
    }

    fn generate_key(&mut self) -> Key {
        let key = self.generate_text();
        if self.0.bool() {
            Key::Unique { key, scope: self.0.choice(UniqueScope::ALL).unwrap() }
        } else {
            Key::Batch(Batch { key, when: self.generate_text().into(), fold: self.generate_text().into() })
        }
    }

    fn generate_options(&mut self) -> Arc<Options> {
        let backoff = Backoff { base_ms: self.generate_u32(), exponent: self.0.f32(), jitter_ms: self.generate_u32() };
        let retention = Retention { completed_ms: self.generate_time(), dead_ms: self.generate_time() };
        Arc::new(Options {
            retry_limit: self.generate_option(Self::generate_u32),
            backoff: self.0.bool().then_some(backoff),
            retention: self.0.bool().then_some(retention),
            timeout_ms: self.generate_time(),
            key: self.generate_option(Self::generate_key),
        })
    }

    fn generate_state(&mut self) -> State {
        let [attempts, lost_deliveries, version] = [(); 3].map(|()| self.generate_u32());
        let [dequeued_at, failed_at, completed_at, purge_at] = [(); 4].map(|()| self.generate_time());
        let progress = Progress { attempts, lost_deliveries, dequeued_at, failed_at, completed_at, purge_at };
        State {
            version,
            queue: self.generate_name(),
            priority: self.0.u16(..),
            status: self.0.choice(Status::ALL).unwrap(),
            open: self.0.bool(),
            ready_at: self.generate_u64(),
            options: self.generate_option(Self::generate_options),
            progress: self.0.bool().then(|| progress.into()),
        }
    }

    fn generate_error(&mut self) -> ErrorRecord {
        let [error_type, backtrace] = [(); 2].map(|()| self.generate_option(Self::generate_text));
        let [dequeued_at, failed_at] = [(); 2].map(|()| self.generate_u64());
        let (attempt, message) = (self.generate_u32(), self.generate_text());
        ErrorRecord { attempt, message, error_type, backtrace, dequeued_at, failed_at }
    }

    fn generate_pause(&mut self) -> Pause {
        Pause { paused: self.0.bool(), paused_at: self.generate_time(), resumed_at: self.generate_time() }
    }

    fn generate_group_head(&mut self) -> GroupHead {
        let timezone = self.generate_option(Self::generate_text);
        GroupHead { timezone, pause: self.generate_pause(), created: self.generate_u64() }
    }

    fn generate_entry(&mut self) -> StoredEntry {
        let [queue, kind] = [(); 2].map(|()| self.generate_name());
        let [name, expression] = [(); 2].map(|()| self.generate_text());
        let [ready_at, next_enqueue_at, last_enqueue_at] = [(); 3].map(|()| self.generate_time());
        let (payload, options) = (self.generate_payload(), self.generate_option(Self::generate_options));
        let job = NewJob { queue, kind, payload, priority: self.0.u16(..), ready_at, options };
        let (timezone, paused) =
            (self.generate_option(Self::generate_text), self.generate_option(|this| this.0.bool()));
        let spec = Arc::new(EntrySpec { name, expression, timezone, paused, job });
        let entry = Entry { spec, pause: self.generate_pause(), next_enqueue_at, last_enqueue_at };
        StoredEntry { entry, position: self.generate_u64() }
    }

    fn generate_record(&mut self) -> Record<'static> {
        let (id, version) = (JobId::from_bits(self.generate_u64()), self.generate_u64());
        let [group, name] = [(); 2].map(|()| Cow::Owned(self.generate_text()));
        match self.0.u8(..8) {
            0 => {
                let (kind, payload, state) = (self.generate_name(), self.generate_payload(), self.generate_state());
                Record::Job(Cow::Owned(Job { id, kind, payload, state }))
            }
            1 => Record::State(id, Cow::Owned(self.generate_state())),
            2 => Record::Error(id, Cow::Owned(self.generate_error())),
            3 => Record::Gone(id),
            4 => Record::Paused { queue: self.generate_name(), version, paused: self.0.bool() },
            5 => Record::Floor { ids: self.generate_u64(), leases: self.generate_u64() },
            6 => Record::Group { name, version, head: self.generate_option(Self::generate_group_head).map(Cow::Owned) },
            _ => Record::Entry {
                group,
                name,
                version,
                entry: self.generate_option(Self::generate_entry).map(Cow::Owned),
            },
        }
    }
}

#[test]
fn random_records_round_trip() {
    for seed in 0..200 {
        let mut generator = RecordGenerator(Rng::with_seed(seed));
        let records: Vec<_> = (0..seed % 40).map(|_| generator.generate_record()).collect();
        assert_eq!(decode_records(&encode_records(&records)), Ok(records), "seed {seed}");
    }
}
