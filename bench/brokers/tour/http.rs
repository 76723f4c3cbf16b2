//! Requests to an HTTP port through reqwest, and replies as a status and text.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, Request, Response};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::Caller;
use crate::server::Server;
use crate::stream::CERTIFICATE_FILE;

const JSON: &str = "application/json";
const MESSAGE_PACK: &str = "application/msgpack";
const MESSAGE_PACK_STREAM: &str = "application/vnd.zizq.msgpack-stream";
/// In a MessagePack stream, each record follows its length.
const LENGTH_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Http {
    One,
    Two,
    TwoWithMessagePack,
}

pub struct HttpCaller {
    runtime: Runtime,
    client: Client,
    origin: String,
    media_type: &'static str,
    /// Each holds its job until the next take, so that the job can be reported on.
    take_streams: Vec<Response>,
}

impl Http {
    pub(super) fn open(self, server: &Server) -> Result<HttpCaller> {
        let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, server.http_port));
        // reqwest is built without a provider of its own. A repeated installation is refused, which is harmless.
        #[expect(deprecated, reason = "ring is the provider that the server uses")]
        let provider = rustls::crypto::ring::default_provider();
        _ = provider.install_default();
        let mut builder = Client::builder().no_proxy().resolve("localhost", loopback).timeout(crate::wait::LIMIT);
        builder = if self == Self::One { builder.http1_only() } else { builder.http2_prior_knowledge() };
        if server.contender.has_tls {
            let certificate = fs::read(server.folder().join(CERTIFICATE_FILE))?;
            builder = builder.tls_certs_only([Certificate::from_pem(&certificate)?]);
        }
        Ok(HttpCaller {
            runtime: Builder::new_current_thread().enable_all().build()?,
            client: builder.build()?,
            origin: format!("http{}://localhost:{}", if server.contender.has_tls { "s" } else { "" }, server.http_port),
            media_type: if self == Self::TwoWithMessagePack { MESSAGE_PACK } else { JSON },
            take_streams: Vec::new(),
        })
    }
}

impl HttpCaller {
    /// `request` is a method, a target and any JSON.
    fn encode(&self, request: &str) -> Result<Request> {
        let (method, rest) = request.split_once(' ').context("the request has no target")?;
        let (target, json) = rest.split_once(' ').unwrap_or((rest, ""));
        let is_packed = self.media_type == MESSAGE_PACK;
        let body =
            if is_packed && !json.is_empty() { rmp_serde::to_vec(&json.parse::<Value>()?)? } else { json.into() };
        let accepted = if is_packed && is_take(request) { MESSAGE_PACK_STREAM } else { self.media_type };
        let builder = self.client.request(method.parse()?, format!("{}{target}", self.origin));
        Ok(builder.header(CONTENT_TYPE, self.media_type).header(ACCEPT, accepted).body(body).build()?)
    }
}

impl Caller for HttpCaller {
    fn call(&mut self, requests: &[String]) -> Result<(Vec<Vec<u8>>, Duration)> {
        let is_take = is_take(&requests[0]);
        let requests = requests.iter().map(|request| self.encode(request)).collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        let exchanges = self.runtime.block_on(async {
            let begin = |request| tokio::spawn(exchange(self.client.clone(), request, is_take));
            let mut exchanges = Vec::new();
            for task in requests.into_iter().map(begin).collect::<Vec<_>>() {
                exchanges.push(task.await??);
            }
            anyhow::Ok(exchanges)
        })?;
        let took = started.elapsed();
        let replies = exchanges.iter().map(|(response, body)| decode(response, body)).collect::<Result<_>>()?;
        if is_take {
            self.take_streams = exchanges.into_iter().map(|(response, _)| response).collect();
        }
        Ok((replies, took))
    }
}

fn is_take(request: &str) -> bool {
    request.starts_with("GET /jobs/take")
}

/// Reads the whole body, or a take stream's first job.
async fn exchange(client: Client, request: Request, is_take: bool) -> Result<(Response, Vec<u8>)> {
    let (mut response, mut body) = (client.execute(request).await?, Vec::new());
    let is_packed = has_type(&response, MESSAGE_PACK_STREAM);
    let holds_job = |body: &[u8]| match body.split_first_chunk::<LENGTH_BYTES>() {
        Some((length, record)) if is_packed => record.len() >= u32::from_be_bytes(*length) as usize,
        _ => body.ends_with(b"}\n"),
    };
    while !(is_take && holds_job(&body))
        && let Some(chunk) = response.chunk().await?
    {
        let is_heartbeat = is_take && body.is_empty() && chunk.iter().all(|byte| b"\0\n".contains(byte));
        if !is_heartbeat {
            body.extend_from_slice(&chunk);
        }
    }
    Ok((response, body))
}

fn has_type(response: &Response, media_type: &str) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|sent| sent == media_type)
}

fn decode(response: &Response, body: &[u8]) -> Result<Vec<u8>> {
    let mut reply = format!("{} ", response.status().as_u16()).into_bytes();
    let mut unpack = |packed| {
        let mut json = serde_json::Serializer::new(&mut reply);
        serde_transcode::transcode(&mut rmp_serde::Deserializer::from_read_ref(packed), &mut json)
    };
    if has_type(response, MESSAGE_PACK) {
        unpack(body)?;
    } else if has_type(response, MESSAGE_PACK_STREAM) {
        unpack(&body[LENGTH_BYTES..])?;
    } else {
        reply.extend_from_slice(body);
    }
    reply.truncate(reply.trim_ascii_end().len());
    Ok(reply)
}
