//! Whatever overwrites a frame of the log, the reader takes none of it for a frame and finds those around it.
#![no_main]

libfuzzer_sys::fuzz_target!(|damage: &[u8]| ringpost::fuzzing::read_frames(damage));
