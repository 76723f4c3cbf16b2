//! Sessions: the part of each connection that the rest of its shard can reach.

mod output;
mod pending;
mod state;

use std::rc::Rc;

pub use output::{OutputBuffer, SHARED_BYTES_MIN, SharedBlock};
pub use pending::{BatchId, BatchTiming};
use slab::Slab;
pub use state::{PolledMessage, Session, SessionState};

use super::ShardContext;
use super::queue::ShardBatch;
use crate::commit::StorageError;
use crate::layout::{CoreId, SLOTS};
use crate::protocol::Dialect;

/// Never reused, so a message for a closed connection reaches no other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub core: CoreId,
    index: u32,
    serial: u64,
}

impl SessionId {
    /// Returns a number that no other connection to this server has.
    pub fn to_number(self) -> u64 {
        self.serial * u64::from(SLOTS) + u64::from(self.core.0)
    }
}

/// A message for one session.
pub struct SessionMessage(pub SessionId, pub SessionEvent);

pub enum SessionEvent {
    /// The batch's owner has executed it, or as much of it as it could.
    BatchExecuted(Box<ShardBatch>),
    /// One shard's changes for this request batch are stored, or cannot be.
    BatchCommitted(BatchId, Result<(), StorageError>),
    /// The blocked `poll` has a message, or was cancelled.
    PollCompleted(Result<Option<PolledMessage>, StorageError>),
    /// A subscriber that this session publishes to has fallen behind.
    Paused,
    Resumed,
}

#[derive(Default)]
pub struct SessionTable {
    sessions: Slab<Rc<Session>>,
    opened_count: u64,
    is_stopping: bool,
}

impl SessionTable {
    #[inline]
    pub fn get_session(&self, id: SessionId) -> Option<&Rc<Session>> {
        self.sessions.get(id.index as usize).filter(|session| session.id == id)
    }

    pub fn count_sessions(&self) -> usize {
        self.sessions.len()
    }

    pub fn open_session(&mut self, context: &ShardContext, dialect: Dialect) -> Rc<Session> {
        self.opened_count += 1;
        let id = SessionId { core: context.id, index: self.sessions.vacant_key() as u32, serial: self.opened_count };
        let session = Rc::new(Session::new(id, &context.memory, dialect));
        session.borrow_state().is_stopping = self.is_stopping;
        self.sessions.insert(session.clone());
        session
    }

    pub fn close_session(&mut self, context: &mut ShardContext, session: &Session) {
        session.borrow_state().resume_publishers(context);
        self.sessions.remove(session.id.index as usize);
    }

    /// Has every connection finish what it has read, and close. If `is_abrupt`, unwritten replies are discarded.
    pub fn stop_sessions(&mut self, is_abrupt: bool) {
        self.is_stopping = true;
        for (_, session) in &self.sessions {
            let mut state = session.borrow_state();
            state.is_stopping = true;
            state.is_broken |= is_abrupt;
            state.wake_task();
        }
    }

    /// Delivers `message`, directly if its session is on this shard.
    pub fn route_message(&self, context: &mut ShardContext, message: SessionMessage) {
        let SessionMessage(id, event) = message;
        if id.core != context.id {
            context.send_message(id.core, SessionMessage(id, event));
        } else if let Some(session) = self.get_session(id) {
            session.borrow_state().handle_event(context, event);
        }
    }
}
