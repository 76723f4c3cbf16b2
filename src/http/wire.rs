//! A connection's byte stream, as hyper reads and writes it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::rt::{Read, ReadBufCursor, Write};

use super::activity::Activity;
use crate::memory::MemoryBudget;
use crate::net::Transport;

/// How an HTTP/2 client starts. No HTTP/1.1 request starts this way.
const PREFACE: &[u8] = b"PRI * HTTP/2.0";
const READ_BYTES: usize = 128 * 1024;

thread_local! {
    /// Every read on a core lands here first, so that a quiet connection holds no large buffer.
    static LANDING: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Wire {
    transport: Rc<Transport>,
    activity: Activity,
    /// Where an unfinished head is counted. `None` for HTTP/2, which reads whole requests before it starts any.
    head_budget: Option<Rc<MemoryBudget>>,
    /// Received, and not yet given to hyper, which starts with a small buffer and would take many reads to fill it.
    unread: Bytes,
}

impl Wire {
    pub fn new(transport: Rc<Transport>, activity: Activity, memory: Rc<MemoryBudget>) -> Self {
        Self { transport, activity, head_budget: Some(memory), unread: Bytes::new() }
    }

    /// Reads enough to tell, and keeps it for hyper.
    pub async fn is_http2(&mut self) -> bool {
        let mut start = Vec::new();
        while start.len() < PREFACE.len() && PREFACE.starts_with(&start) {
            let read = poll_fn(|context| self.transport.poll_receive(context, &mut start, |room| room.reserve(1024)));
            if !matches!(read.await, Ok(1..)) {
                break;
            }
        }
        self.unread = start.into();
        let is_http2 = self.unread.starts_with(PREFACE);
        self.head_budget.take_if(|_| is_http2);
        is_http2
    }
}

fn make_room(buffer: &mut Vec<u8>) {
    buffer.reserve(READ_BYTES);
}

impl Read for Wire {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, mut room: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            return LANDING.with_borrow_mut(|received| {
                received.clear();
                let receive = this.transport.poll_receive(context, received, make_room);
                if receive.is_pending()
                    && this.head_budget.as_ref().is_some_and(|it| !this.activity.try_reserve_head(it))
                {
                    return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                }
                ready!(receive)?;
                let (fitting, rest) = received.split_at(received.len().min(room.remaining()));
                room.put_slice(fitting);
                this.activity.record_input(fitting.len());
                this.unread = Bytes::copy_from_slice(rest);
                Poll::Ready(Ok(()))
            });
        }
        let byte_count = this.unread.len().min(room.remaining());
        room.put_slice(&this.unread.split_to(byte_count));
        this.activity.record_input(byte_count);
        if this.unread.is_empty() {
            this.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let sent = ready!(self.transport.poll_send(context, slices));
        self.activity.progress();
        Poll::Ready(sent)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport.end_output();
        Poll::Ready(Ok(()))
    }
}
