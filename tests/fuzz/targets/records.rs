//! Replaying any frame body leaves queues that can be drained. This starts behind the checksums.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| ringpost::fuzzing::decode_records(body));
