//! What a connection has read and not yet run. It borrows the core's large buffer only while it has whole requests.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use super::transport::Transport;
use crate::memory::{MemoryBudget, MemoryReservation};
use crate::protocol::{FrameError, OwnedRequest, Parser, Request};

const BUFFER_BYTES: usize = 256 * 1024;
/// The start of a request is copied out of the large buffer if it is no longer than this.
pub const SMALL_BYTES: usize = 16 * 1024;

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub fn release_spare_buffer() {
    SPARE_BUFFER.take();
}

pub struct Input {
    buffer: Vec<u8>,
    /// Where the next request starts.
    start: usize,
    pub parser: Parser,
    reservation: MemoryReservation,
    pub has_ended: bool,
    /// It holds the requests of a transaction, so its end is not that of the socket.
    pub is_replay: bool,
}

impl Input {
    pub fn new(unread: Vec<u8>, message_bytes_max: usize, memory: &Rc<MemoryBudget>) -> Input {
        let reservation = MemoryReservation::new(memory, unread.capacity());
        Input {
            buffer: unread,
            start: 0,
            parser: Parser::new(message_bytes_max),
            reservation,
            has_ended: false,
            is_replay: false,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Hands each whole request to `take`, with the input that follows it. `take` may take more whole requests from
    /// that, and gives what it has left. Or it says why it stops, and then the request stays.
    #[inline(always)]
    pub fn take_until<'a, Why>(
        &'a mut self,
        mut take: impl FnMut(Request<'a>, &'a [u8]) -> Result<&'a [u8], Why>,
    ) -> Result<Option<Why>, FrameError> {
        let mut unread = &self.buffer[self.start..];
        let result = loop {
            match self.parser.parse(unread) {
                Ok(Some((Some(request), length))) => match take(request, &unread[length..]) {
                    Ok(rest) => unread = rest,
                    Err(why) => break Ok(Some(why)),
                },
                Ok(Some((None, length))) => unread = &unread[length..],
                Ok(None) => break Ok(None),
                Err(error) => break Err(error),
            }
        };
        self.start = self.buffer.len() - unread.len();
        result
    }

    /// Offers each whole request to `accept`, until it declines one, which stays. Says whether it did.
    pub fn take_while(&mut self, mut accept: impl FnMut(Request<'_>) -> bool) -> Result<bool, FrameError> {
        Ok(self.take_until(|request, following| accept(request).then_some(following).ok_or(()))?.is_some())
    }

    /// Takes the next request, if it has all arrived and is `wanted`. An error is left for `take_while` to meet.
    pub fn take_if(&mut self, wanted: impl FnOnce(&Request<'_>) -> bool) -> Option<OwnedRequest> {
        let (mut wanted, mut taken) = (Some(wanted), None);
        _ = self.take_while(|request| {
            let is_wanted = wanted.take().is_some_and(|wanted| wanted(&request));
            if is_wanted {
                taken = Some(request.into());
            }
            is_wanted
        });
        taken
    }

    /// The complete requests that follow, without taking them.
    pub fn peek_requests(&self) -> impl Iterator<Item = Request<'_>> {
        let (mut parser, mut unread) = (self.parser.clone(), self.unread());
        let parse_next = move || {
            let (request, length) = parser.parse(unread).ok()??;
            unread = &unread[length..];
            Some(request)
        };
        std::iter::from_fn(parse_next).flatten()
    }

    /// Whether enough is waiting that reading ahead should stop.
    pub fn is_full(&self) -> bool {
        self.unread().len() >= BUFFER_BYTES
    }

    /// Whether this holds a large part of a request, while such parts have taken the server well past its memory limit.
    pub fn is_unaffordable(&self) -> bool {
        self.unread().len() > SMALL_BYTES && self.reservation.budget.exceeds_hard_limit()
    }

    /// Reads more, or notes that the input has ended.
    pub fn poll_read(&mut self, context: &mut Context<'_>, transport: &Transport) -> Poll<io::Result<()>> {
        self.compact();
        let read = ready!(transport.poll_receive(context, &mut self.buffer, make_room));
        self.has_ended = !matches!(read, Ok(1..));
        Poll::Ready(read.map(drop))
    }

    fn compact(&mut self) {
        if self.unread().len() <= SMALL_BYTES && self.buffer.capacity() > SMALL_BYTES {
            let unread = self.unread().to_vec();
            let mut large = std::mem::replace(&mut self.buffer, unread);
            if (BUFFER_BYTES..=16 * BUFFER_BYTES).contains(&large.capacity()) {
                large.clear();
                SPARE_BUFFER.set(large);
            }
        } else {
            self.buffer.drain(..self.start);
        }
        self.start = 0;
        self.reservation.set_bytes(self.buffer.capacity());
    }
}

fn make_room(buffer: &mut Vec<u8>) {
    if buffer.capacity() < BUFFER_BYTES {
        let mut large = SPARE_BUFFER.take();
        large.reserve_exact(BUFFER_BYTES);
        large.extend_from_slice(buffer);
        *buffer = large;
    }
    buffer.reserve(BUFFER_BYTES / 4);
}
