//! One session: its output, and what its connection's task is waiting for.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use hashbrown::HashSet;

use super::pending::PendingReplies;
use super::{OutputBuffer, SessionEvent, SessionId, SessionMessage};
use crate::commit::StorageError;
use crate::memory::MemoryBudget;
use crate::metrics::{Counter, Stats};
use crate::protocol::Dialect;
use crate::queue::Sequence;
use crate::service::ShardContext;
use crate::service::queue::{SendMode, ShardBatch};

/// A message that was removed from its queue for a blocked `poll`, with what is needed to put it back.
pub struct PolledMessage {
    pub sequence: Sequence,
    pub body: Box<[u8]>,
}

pub struct Session {
    pub id: SessionId,
    state: RefCell<SessionState>,
}

pub struct SessionState {
    /// Bytes that may be written to the socket.
    pub output: OutputBuffer,
    /// Replies that wait for a commit, or follow one that does.
    pub pending: PendingReplies,
    /// Deliveries that must not overtake a reply that is still being made.
    held_deliveries: Option<OutputBuffer>,
    /// The version of RESP that the client has chosen.
    pub dialect: Dialect,
    pub send_mode: SendMode,
    #[expect(clippy::vec_box, reason = "batches are boxed to be sent")]
    pub executed_batches: Vec<Box<ShardBatch>>,
    pub poll_result: Option<Result<Option<PolledMessage>, StorageError>>,
    /// The number of slow subscribers that have paused this session.
    pub pause_count: usize,
    /// Since when this session, as a slow subscriber, has paused `paused_publishers`.
    pub congested_since: Option<Instant>,
    paused_publishers: HashSet<SessionId>,
    /// The connection reads no more until some of its output has been written.
    pub awaits_output_space: bool,
    /// Its unwritten bytes, if it has just been disconnected as a slow subscriber.
    pub disconnected_with_bytes: Option<usize>,
    /// Nothing more can be written.
    pub is_broken: bool,
    /// The server is stopping, so nothing more is read.
    pub is_stopping: bool,
    waker: Option<Waker>,
}

impl Session {
    pub(super) fn new(id: SessionId, memory: &Rc<MemoryBudget>, dialect: Dialect) -> Self {
        let state = SessionState {
            output: OutputBuffer::new(memory),
            pending: PendingReplies::new(memory),
            held_deliveries: None,
            dialect,
            send_mode: SendMode::default(),
            executed_batches: Vec::new(),
            poll_result: None,
            pause_count: 0,
            congested_since: None,
            paused_publishers: HashSet::new(),
            awaits_output_space: false,
            disconnected_with_bytes: None,
            is_broken: false,
            is_stopping: false,
            waker: None,
        };
        Self { id, state: state.into() }
    }

    /// The borrow must end before the next await.
    #[inline]
    pub fn borrow_state(&self) -> RefMut<'_, SessionState> {
        self.state.borrow_mut()
    }

    /// Waits until `check` returns a value. Only the connection's own task may call it.
    pub async fn wait_until<T>(&self, mut check: impl FnMut(&mut SessionState) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut state = self.borrow_state();
            check(&mut state).map(Poll::Ready).unwrap_or_else(|| {
                state.register_waker(context);
                Poll::Pending
            })
        })
        .await
    }
}

impl SessionState {
    pub(super) fn handle_event(&mut self, context: &mut ShardContext, event: SessionEvent) {
        match event {
            SessionEvent::BatchExecuted(mut batch) => {
                // Counted here and not by the task, since the commit may be reported before the task runs.
                if std::mem::take(&mut batch.results.requires_commit) {
                    self.pending.expect_commit();
                }
                self.executed_batches.push(batch);
            }
            SessionEvent::BatchCommitted(batch_id, result) => {
                if result.is_err() {
                    self.send_mode.record_refusal();
                }
                self.pending.complete_commit(batch_id, result);
                self.pending.release_replies(&mut self.output, context);
            }
            SessionEvent::PollCompleted(result) => self.poll_result = Some(result),
            SessionEvent::Paused => self.pause_count += 1,
            SessionEvent::Resumed => self.pause_count -= 1,
        }
        self.wake_task();
    }

    #[inline]
    pub fn get_delivery_buffer(&mut self) -> &mut OutputBuffer {
        self.held_deliveries.as_mut().unwrap_or(&mut self.output)
    }

    /// Buffers deliveries separately until [`SessionState::release_deliveries`].
    pub fn hold_deliveries(&mut self) {
        self.held_deliveries = Some(OutputBuffer::new(self.output.get_budget()));
    }

    pub fn release_deliveries(&mut self) {
        self.held_deliveries.take().into_iter().for_each(|mut held| self.output.append_buffer(&mut held));
    }

    pub fn count_unwritten_bytes(&self) -> usize {
        self.output.len() + self.held_deliveries.as_ref().map_or(0, OutputBuffer::len)
    }

    /// Pauses `publisher` until this subscriber has caught up or is disconnected.
    pub fn pause_publisher(&mut self, context: &mut ShardContext, publisher: SessionId) {
        if self.paused_publishers.insert(publisher) {
            self.congested_since.get_or_insert_with(|| context.get_now());
            context.send_message(publisher.core, SessionMessage(publisher, SessionEvent::Paused));
        }
    }

    pub fn resume_publishers(&mut self, context: &mut ShardContext) {
        self.congested_since = None;
        for publisher in std::mem::take(&mut self.paused_publishers) {
            context.send_message(publisher.core, SessionMessage(publisher, SessionEvent::Resumed));
        }
    }

    pub fn disconnect_slow_subscriber(&mut self, stats: &mut Stats) {
        self.disconnected_with_bytes = Some(self.count_unwritten_bytes());
        stats.add_count(Counter::SlowSubscribers, 1);
        self.is_broken = true;
    }

    /// Wakes the connection's task, which registers again each time that it runs.
    #[inline]
    pub fn wake_task(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn register_waker(&mut self, context: &Context<'_>) {
        self.waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
    }
}
