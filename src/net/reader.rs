//! Reads a connection's requests, times them, and notices when its client leaves.

use std::future::{pending, poll_fn};
use std::io::ErrorKind;
use std::task::Poll;
use std::time::Duration;

use futures_lite::FutureExt;

use super::input::Input;
use super::responder::Responder;
use crate::protocol::{OwnedRequest, Request};
use crate::service::session::BatchTiming;

/// How often the socket is checked for a close, when the input buffer is too full to reach its end by reading.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct RequestReader<'a> {
    pub responder: Responder<'a>,
    pub input: Input,
    /// The requests being run. Time that they spend blocked in `poll` or `take` does not count.
    pub timing: BatchTiming,
    /// Whether input has arrived since [`RequestReader::take_has_read`].
    has_read: bool,
}

impl<'a> RequestReader<'a> {
    /// `unread` is what the connection read on another shard.
    pub fn new(responder: Responder<'a>, unread: Vec<u8>) -> Self {
        let core = responder.core;
        let input = Input::new(unread, core.get_config().limits.max_message_size, core.get_memory());
        let timing = BatchTiming { read_at: core.get_now(), commands: Default::default() };
        Self { responder, input, timing, has_read: true }
    }

    /// Waits for more input. Returns `false` if there will be none.
    pub async fn read_input(&mut self) -> bool {
        self.has_read = poll_fn(|context| match self.is_leaving() {
            true => Poll::Ready(false),
            false => self.input.poll_read(context, self.responder.transport).map(|_| !self.input.has_ended),
        })
        .await;
        self.timing.read_at = self.responder.core.get_now();
        self.has_read
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    pub fn take_has_read(&mut self) -> bool {
        std::mem::take(&mut self.has_read)
    }

    /// Takes the next request and counts it, if it is complete and `accepts` it.
    pub fn take_request_if(&mut self, accepts: impl FnOnce(&Request<'_>) -> bool) -> Option<OwnedRequest> {
        self.input.take_if(accepts).inspect(|request| self.timing.commands.count_verb(request.verb))
    }

    pub fn record_latencies(&mut self) {
        self.responder.core.with_context(|context| self.timing.record_latencies(context));
    }

    /// Whether nothing more will be read, so that a waiting client cannot be told from one that has gone.
    pub fn is_leaving(&self) -> bool {
        let state = self.responder.session.borrow_state();
        self.input.has_ended || state.is_broken || state.is_stopping
    }

    /// Waits for `work`, unless `timeout` expires or the client leaves first.
    pub async fn wait_unless_cancelled<T>(
        &mut self,
        work: impl Future<Output = T>,
        timeout: Option<Duration>,
    ) -> Option<T> {
        let core = self.responder.core;
        let (started_at, sleep) = (core.get_now(), timeout.map(|timeout| core.sleep(timeout)));
        let wait_for_timeout = async {
            match sleep {
                Some(sleep) => sleep.await,
                None => pending().await,
            }
        };
        let wait_for_cancellation = async {
            wait_for_timeout.or(self.wait_until_leaving()).await;
            None
        };
        let result = async { Some(work.await) }.or(wait_for_cancellation).await;
        self.timing.read_at += core.get_now() - started_at;
        result
    }

    /// Reads ahead, as that is how the end of the input is noticed.
    async fn wait_until_leaving(&mut self) {
        let Responder { core, session, transport } = self.responder;
        let wait_for_close = session.wait_until(|state| (state.is_broken || state.is_stopping).then_some(()));
        let wait_for_end_of_input = async {
            while !self.input.has_ended && !self.input.is_full() {
                let result = poll_fn(|context| self.input.poll_read(context, transport)).await;
                self.has_read = true;
                // Unlike a half-close, a reset leaves no client to receive what later requests would remove.
                session.borrow_state().is_broken |= result.is_err_and(|it| it.kind() == ErrorKind::ConnectionReset);
            }
            while !self.input.has_ended && !transport.has_peer_left() {
                core.sleep(CLOSE_CHECK_INTERVAL).await;
            }
        };
        wait_for_close.or(wait_for_end_of_input).await;
    }
}
