//! The request parser never panics, and where its input is cut changes nothing.
#![no_main]

use ringpost::fuzzing::parse_requests;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((cut, input)) = data.split_first_chunk() else { return };
    let cut = usize::from(u16::from_le_bytes(*cut)) % (input.len() + 1);
    assert_eq!(parse_requests(input, cut), parse_requests(input, input.len()));
});
