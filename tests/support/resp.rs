//! RESP framing, versions 2 and 3, on a [`Connection`].

use super::Connection;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Simple(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Null,
    Array(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Simple("OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().into())
    }

    /// An array of bulk strings.
    pub fn list(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Array(items.into_iter().map(Self::bulk).collect())
    }

    /// The error that line framing shows as `-ERR TEXT`.
    pub fn error(text: &str) -> Self {
        Self::Error(format!("ERR {text}"))
    }

    /// The text of a bulk string.
    #[track_caller]
    pub fn into_text(self) -> String {
        let Self::Bulk(bytes) = self else { panic!("expected a bulk string, got {self:?}") };
        String::from_utf8(bytes).unwrap()
    }
}

/// One request, as a Redis client writes it.
pub fn encode_resp(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let encode = |word: &[u8]| [format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat();
    let words: Vec<_> = words.into_iter().map(|word| encode(word.as_ref())).collect();
    [format!("*{}\r\n", words.len()).into_bytes(), words.concat()].concat()
}

impl Connection {
    #[track_caller]
    pub fn call(&mut self, words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Value {
        self.write(encode_resp(words));
        self.value()
    }

    /// The next reply or delivery.
    #[track_caller]
    pub fn value(&mut self) -> Value {
        let line = self.line();
        let (kind, rest) = line.split_at(1);
        let number = || rest.parse::<i64>().unwrap_or_else(|_| panic!("not RESP: {line:?}"));
        match kind {
            "+" => Value::Simple(rest.into()),
            "-" => Value::Error(rest.into()),
            ":" => Value::Integer(number()),
            "_" => Value::Null,
            "$" | "*" if rest == "-1" => Value::Null,
            "$" => {
                let body = self.bytes(number() as usize);
                self.expect("\r\n");
                Value::Bulk(body)
            }
            "*" => Value::Array((0..number()).map(|_| self.value()).collect()),
            ">" => Value::Push((0..number()).map(|_| self.value()).collect()),
            "%" => Value::Map((0..number()).map(|_| (self.value(), self.value())).collect()),
            _ => panic!("not RESP: {line:?}"),
        }
    }
}
