//! A server, and short ways to call its job API over HTTP/1.1.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::{Connection, HttpResponse, Server, Setup, http};

pub const MSGPACK: &str = "application/msgpack";
/// Well formed, and never given to a job.
pub const UNKNOWN_ID: &str = "03hj4i8t0f8qoaajx7homgdx9";
pub const HOUR_MS: u64 = 3_600_000;

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// An enqueue body for queue `q`, with `fields` added or replaced.
pub fn job(fields: Value) -> Value {
    let mut job = json!({"queue": "q", "type": "t", "payload": 1});
    job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    job
}

#[track_caller]
pub fn id(job: &Value) -> &str {
    job["id"].as_str().unwrap()
}

/// One field of each item of an array.
#[track_caller]
pub fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
pub fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

pub fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub struct Api {
    pub server: Server,
}

impl Api {
    pub fn start() -> Self {
        Self::with(Setup::new())
    }

    pub fn with(setup: Setup) -> Self {
        Self { server: setup.start() }
    }

    #[track_caller]
    pub fn raw(&self, request: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> HttpResponse {
        http(self.server.http_addr(), request, headers, body)
    }

    /// Sends `body`, unless it is null, and checks the status. An empty reply is given as null.
    #[track_caller]
    pub fn expect(&self, status: u16, request: &str, body: Value) -> Value {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let response = self.raw(request, &[], &text);
        assert_eq!(response.status, status, "{request} {text:.200}: {}", response.text());
        if response.body.is_empty() { Value::Null } else { response.json() }
    }

    /// Checks that the request is refused with this status, and gives the error's text.
    #[track_caller]
    pub fn refused(&self, status: u16, request: &str, body: Value) -> String {
        self.expect(status, request, body)["error"].as_str().expect("an error object").into()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), Value::Null)
    }

    #[track_caller]
    pub fn fetch(&self, job: &Value) -> Value {
        self.get(&format!("/jobs/{}", id(job)))
    }

    #[track_caller]
    pub fn count(&self, query: &str) -> u64 {
        self.get(&format!("/jobs/count?{query}"))["count"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn enqueue(&self, fields: Value) -> Value {
        self.expect(201, "POST /jobs", job(fields))
    }

    #[track_caller]
    pub fn enqueue_all(&self, fields: impl IntoIterator<Item = Value>) -> Value {
        let jobs: Value = fields.into_iter().map(job).collect();
        self.expect(201, "POST /jobs/bulk", json!({"jobs": jobs}))["jobs"].take()
    }

    #[track_caller]
    pub fn ack(&self, job: &Value) {
        self.expect(204, &format!("POST /jobs/{}/success", id(job)), Value::Null);
    }

    #[track_caller]
    pub fn fail(&self, job: &Value, report: Value) -> Value {
        self.expect(200, &format!("POST /jobs/{}/failure", id(job)), report)
    }

    #[track_caller]
    pub fn take(&self, query: &str) -> Stream {
        self.take_as(query, "*/*")
    }

    #[track_caller]
    pub fn take_as(&self, query: &str, accept: &str) -> Stream {
        let mut connection = Connection::tcp(self.server.http_addr());
        connection.write(format!("GET /jobs/take?{query} HTTP/1.1\r\nHost: localhost\r\nAccept: {accept}\r\n\r\n"));
        assert_eq!(connection.line(), "HTTP/1.1 200 OK");
        let headers: Vec<_> =
            std::iter::repeat_with(|| connection.line()).take_while(|line| !line.is_empty()).collect();
        let content_type = headers.iter().find_map(|line| line.strip_prefix("content-type: ")).unwrap().into();
        Stream { connection, content_type, unread: Vec::new() }
    }
}

/// The chunked body of a take.
pub struct Stream {
    pub connection: Connection,
    pub content_type: String,
    unread: Vec<u8>,
}

impl Stream {
    /// Reads one chunk, and says whether the body goes on.
    #[track_caller]
    pub fn read_chunk(&mut self) -> bool {
        let length = usize::from_str_radix(&self.connection.line(), 16).unwrap();
        self.unread.extend(self.connection.bytes(length));
        self.connection.expect("\r\n");
        length > 0
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        while self.unread.len() < count {
            assert!(self.read_chunk(), "the stream has ended");
        }
        self.unread.drain(..count).collect()
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let end = loop {
            match self.unread.iter().position(|&byte| byte == b'\n') {
                Some(end) => break end,
                None => assert!(self.read_chunk(), "the stream has ended"),
            }
        };
        String::from_utf8(self.bytes(end + 1)).unwrap()
    }

    /// The next job of a stream of JSON lines. Heartbeats come 3 s apart, so twenty of them mean that none is coming.
    #[track_caller]
    pub fn job(&mut self) -> Value {
        let line = (0..20).map(|_| self.line()).find(|line| line != "\n").expect("no job came");
        serde_json::from_str(&line).unwrap()
    }

    #[track_caller]
    pub fn jobs(&mut self, count: usize) -> Value {
        (0..count).map(|_| self.job()).collect()
    }

    /// Checks that nothing but heartbeats comes for a moment.
    #[track_caller]
    pub fn assert_idle(&mut self) {
        if !self.connection.is_silent_for(Duration::from_millis(150)) {
            self.read_chunk();
        }
        assert_eq!(String::from_utf8_lossy(&self.unread).trim(), "");
    }
}
