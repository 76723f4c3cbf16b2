use serde_json::{Value, json};

use super::*;

fn written(payload: &Payload, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    payload.write(format, &mut out);
    out
}

fn from_json(text: &str) -> Result<Payload, PayloadError> {
    Payload::parse(Format::Json, text.as_bytes())
}

fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
    let text = |rng: &mut fastrand::Rng| -> String {
        let letters = ['a', '"', '\\', '\n', '\0', 'é', '😀', '[', '}', ' '];
        (0..rng.usize(..40)).map(|_| letters[rng.usize(..letters.len())]).collect()
    };
    match rng.u8(..if depth == 0 { 6 } else { 8 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.u64(..) >> rng.u8(..64)),
        3 => json!(rng.i64(..) >> rng.u8(..64)),
        4 => json!(f64::from(rng.i32(..)) / 64.0),
        5 => json!(text(rng)),
        6 => (0..rng.usize(..20)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => Value::Object((0..rng.usize(..20)).map(|_| (text(rng), random_value(rng, depth - 1))).collect()),
    }
}

#[test]
fn any_value_reads_back_the_same_in_both_formats() {
    for seed in 0..300 {
        let value = random_value(&mut fastrand::Rng::with_seed(seed), 2);
        let packed = rmp_serde::to_vec(&value).unwrap();
        let pretty = serde_json::to_vec_pretty(&value).unwrap();
        for payload in [Payload::parse(Format::Json, &pretty), Payload::parse(Format::MessagePack, &packed)] {
            let payload = payload.unwrap();
            let line = written(&payload, Format::Json);
            assert!(!line.contains(&b'\n'), "seed {seed}");
            assert_eq!(written(&payload, Format::MessagePack), packed, "seed {seed}");
            assert_eq!(written(&Payload::parse(Format::Json, &line).unwrap(), Format::MessagePack), packed);
        }
    }
}

#[test]
fn damaged_input_is_refused_or_still_converts() {
    for seed in 0..2000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let value = random_value(rng, 1);
        let encodings = [
            (Format::Json, Format::MessagePack, serde_json::to_vec(&value).unwrap()),
            (Format::MessagePack, Format::Json, rmp_serde::to_vec(&value).unwrap()),
        ];
        for (format, other, mut bytes) in encodings {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            if let Ok(payload) = Payload::parse(format, &bytes) {
                assert!(Payload::parse(other, &written(&payload, other)).is_ok(), "seed {seed}");
            }
        }
    }
}

#[test]
fn json_keeps_every_digit() {
    let text = r#"{"a":3889108265204450030,"b":123456789012345678901234567890.10,"c":1.0}"#;
    assert_eq!(written(&from_json(text).unwrap(), Format::Json), text.as_bytes());
}

#[test]
fn numbers_cross_to_messagepack_exactly_or_as_floats() {
    let text = "[18446744073709551615,-9223372036854775808,18446744073709551616,1.0,-0,2.2250738585072011e-308]";
    let expected = (u64::MAX, i64::MIN, 2f64.powi(64), 1.0, -0.0, 2.225_073_858_507_201e-308);
    assert_eq!(written(&from_json(text).unwrap(), Format::MessagePack), rmp_serde::to_vec(&expected).unwrap());
}

#[test]
fn what_some_reader_could_not_read_is_refused() {
    assert_eq!(from_json(r#"["\ud83d"]"#), Err(PayloadError::NotUnicode));
    assert_eq!(from_json("[1e999]"), Err(PayloadError::NumberOutOfRange));
    assert_eq!(from_json(&"9".repeat(309)), Err(PayloadError::NumberOutOfRange));
    let nested = |depth| from_json(&("[".repeat(depth) + &"]".repeat(depth)));
    assert!(nested(DEPTH_MAX).is_ok());
    assert_eq!(nested(DEPTH_MAX + 1), Err(PayloadError::TooDeep));

    let from_msgpack = |bytes: &[u8]| Payload::parse(Format::MessagePack, bytes).unwrap_err();
    assert_eq!(from_msgpack(&[0x91; 100_000]), PayloadError::TooDeep);
    assert_eq!(from_msgpack(b"\xa1\xff"), PayloadError::NotUnicode);
    assert!(matches!(from_msgpack(b"\xc4\x01a"), PayloadError::NotJson(_)));
    assert!(matches!(from_msgpack(b"\x81\x01\x01"), PayloadError::NotJson(_)));
    assert!(matches!(from_msgpack(b"\xdd\xff\xff\xff\xff"), PayloadError::Malformed(_)));
    assert!(matches!(from_msgpack(b"\x01\x01"), PayloadError::Malformed(_)));
}
