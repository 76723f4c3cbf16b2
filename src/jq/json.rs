//! Writes jaq's values as JSON. jaq's own writer would also write the values that JSON lacks.

use std::io::Write;

use jaq_json::{Num, Val};

/// Numbers that came from a payload keep every digit.
pub(super) fn write(value: &Val, bytes_max: usize) -> Result<String, String> {
    let mut json = Vec::new();
    append(&mut json, value, bytes_max)?;
    Ok(String::from_utf8(json).expect("only text was written"))
}

fn append(json: &mut Vec<u8>, value: &Val, bytes_max: usize) -> Result<(), String> {
    match value {
        Val::Num(Num::Int(integer)) => json.extend(itoa::Buffer::new().format(*integer).as_bytes()),
        Val::Num(Num::Float(float)) if !float.is_finite() => return Err(format!("JSON has no number {value}")),
        Val::Null | Val::Bool(_) | Val::Num(_) => write!(json, "{value}").expect("a Vec takes any write"),
        Val::TStr(text) | Val::BStr(text) => {
            let text = str::from_utf8(text).map_err(|_| "a string in its output is not UTF-8")?;
            serde_json::to_writer(&mut *json, text).expect("a Vec takes any write");
        }
        Val::Arr(elements) => {
            json.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                json.extend((index > 0).then_some(b','));
                append(json, element, bytes_max)?;
            }
            json.push(b']');
        }
        Val::Obj(members) => {
            json.push(b'{');
            for (index, (key, member)) in members.iter().enumerate() {
                if !matches!(key, Val::TStr(_)) {
                    return Err("an object in its output has a key that is not a string".into());
                }
                json.extend((index > 0).then_some(b','));
                append(json, key, bytes_max)?;
                json.push(b':');
                append(json, member, bytes_max)?;
            }
            json.push(b'}');
        }
    }
    // Checked at every value, as one that shares its parts can be vastly larger written out than in memory.
    if json.len() > bytes_max {
        return Err(format!("the payload would grow past the limit of {bytes_max} bytes"));
    }
    Ok(())
}
