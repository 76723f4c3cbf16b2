//! The body of `GET /jobs/take`: jobs as they are leased, and heartbeats in between.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::FutureExt;
use hyper::body::{Body, Frame};

use super::activity::Busy;
use super::media::StreamFormat;
use crate::api::{self, WithPayload};
use crate::job::JobView;
use crate::job::payload::Format;
use crate::job_ops::TakeStream;
use crate::shard::{Core, Sleep};

/// A job counts as delivered once it is in a chunk, so chunks stay small beside the socket's buffer.
const CHUNK_BYTES: usize = 64 * 1024;

/// hyper drops this when the connection closes or the stream is reset, and that returns the jobs which it holds.
pub struct TakeBody {
    jobs: Option<TakeStream>,
    format: StreamFormat,
    core: Core,
    heartbeat_interval: Duration,
    last_sent: Instant,
    /// Not moved for each chunk: it may ring early, and is then set again.
    heartbeat: Sleep,
    /// The size of the last chunk, as a guess at the next.
    chunk_bytes: usize,
    connection: Busy,
}

impl TakeBody {
    pub fn new(core: &Core, jobs: TakeStream, format: StreamFormat, connection: Busy) -> Self {
        let heartbeat_interval = core.get_config().http.heartbeat_interval;
        Self {
            jobs: Some(jobs),
            format,
            core: core.clone(),
            heartbeat_interval,
            last_sent: core.get_now(),
            heartbeat: core.sleep(heartbeat_interval),
            chunk_bytes: 0,
            connection,
        }
    }

    /// Encodes the jobs that are at hand, if any.
    fn next_chunk(&mut self, context: &mut Context<'_>) -> Vec<u8> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(jobs) = &mut self.jobs
            && let Poll::Ready(next) = jobs.poll_next(context)
        {
            let Some(job) = next else {
                self.jobs = None;
                break;
            };
            if chunk.is_empty() {
                chunk.reserve(self.chunk_bytes.min(2 * CHUNK_BYTES));
            }
            write_record(self.format, &job, &mut chunk);
        }
        chunk
    }

    fn poll_heartbeat(&mut self, context: &mut Context<'_>) -> Poll<&'static [u8]> {
        loop {
            ready!(self.heartbeat.poll(context));
            let due = self.last_sent + self.heartbeat_interval;
            if due <= self.core.get_now() {
                return Poll::Ready(match self.format {
                    StreamFormat::JsonLines => b"\n",
                    StreamFormat::MessagePack => &[0; 4],
                    StreamFormat::ServerSentEvents => b": heartbeat\n\n",
                });
            }
            self.heartbeat = self.core.sleep_until(due);
        }
    }
}

fn write_record(format: StreamFormat, job: &JobView, out: &mut Vec<u8>) {
    let (start, encoding, end): (&[u8], _, &[u8]) = match format {
        StreamFormat::JsonLines => (b"", Format::Json, b"\n"),
        StreamFormat::MessagePack => (&[0; 4], Format::MessagePack, b""),
        StreamFormat::ServerSentEvents => (b"data: ", Format::Json, b"\n\n"),
    };
    out.extend_from_slice(start);
    let record_at = out.len();
    api::encode(encoding, WithPayload(job), out);
    if format == StreamFormat::MessagePack {
        let length = (out.len() - record_at) as u32;
        out[record_at - start.len()..record_at].copy_from_slice(&length.to_be_bytes());
    }
    out.extend_from_slice(end);
}

impl Body for TakeBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let this = self.get_mut();
        let chunk = this.next_chunk(context);
        let bytes = if !chunk.is_empty() {
            this.chunk_bytes = chunk.len();
            Bytes::from(chunk)
        } else if this.jobs.is_none() || this.connection.is_closing() {
            return Poll::Ready(None);
        } else {
            Bytes::from_static(ready!(this.poll_heartbeat(context)))
        };
        this.last_sent = this.core.get_now();
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }
}
