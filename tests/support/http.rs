//! One HTTP/1.1 request on a connection of its own, with exactly the headers that the test gives.

use std::net::SocketAddr;

use super::Connection;

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {} {}", self.status, self.text()))
    }
}

/// Sends `request`, such as `POST /jobs`. Adds `Content-Length`, and `Host` unless it is given.
#[track_caller]
pub fn http(addr: SocketAddr, request: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> HttpResponse {
    let mut head = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n", body.as_ref().len());
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
        head += &format!("Host: {addr}\r\n");
    }
    head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let mut connection = Connection::tcp(addr);
    // The server may answer before it has read a large body.
    connection.write_in_background([head.as_bytes(), b"\r\n", body.as_ref()].concat());

    let status = connection.line().split(' ').nth(1).unwrap().parse().unwrap();
    let lines = std::iter::repeat_with(|| connection.line()).take_while(|line| !line.is_empty());
    let headers = lines.map(|line| line.split_once(':').map(|(k, v)| (k.into(), v.trim().into())).unwrap()).collect();
    let mut response = HttpResponse { status, headers, body: Vec::new() };
    if request.starts_with("HEAD ") {
        return response;
    }
    if let Some(length) = response.header("content-length") {
        response.body = connection.bytes(length.parse().unwrap());
    } else if response.header("transfer-encoding") == Some("chunked") {
        while let length @ 1.. = usize::from_str_radix(&connection.line(), 16).unwrap() {
            response.body.extend(connection.bytes(length));
            connection.expect("\r\n");
        }
    }
    response
}
