//! A connection without its socket.

use std::io::{IoSlice, Write};
use std::rc::Rc;

use crate::batch::{Admission, BatchRouter, Progress, RequestBatch};
use crate::protocol::{Command, Dialect, Framing, Operation};
use crate::service::session::{BatchTiming, Session};
use crate::service::topic::{Subscriber, SubscriptionChange};
use crate::shard::Core;
use crate::topic::Interest;

/// An operation, a name and a body.
pub type OwnedCommand = (Operation, String, String);

pub struct Client {
    core: Core,
    pub session: Rc<Session>,
    batch: RequestBatch,
}

impl Client {
    pub fn new(core: &Core) -> Self {
        let (session, batch) = (core.open_session(Dialect::Line), RequestBatch::new(core));
        Self { core: core.clone(), session, batch }
    }

    /// Pipelines `commands`, and returns their replies.
    pub async fn run_commands(&mut self, commands: &[OwnedCommand]) -> String {
        self.execute_commands(commands).await;
        self.session.wait_until(|state| state.pending.is_empty().then_some(())).await;
        self.take_output()
    }

    /// Pipelines `commands` without waiting for their commit.
    pub async fn execute_commands(&mut self, mut commands: &[OwnedCommand]) {
        self.core.await_ordered_messages().await;
        while !commands.is_empty() {
            let (admitted_count, admission) = self.route_batch(commands);
            commands = &commands[admitted_count..];
            while let Progress::Suspended(owner) = self.batch.merge_replies(&self.core, &self.session).await {
                self.batch.resume_execution(&self.core, owner);
            }
            let mut timing = BatchTiming { read_at: self.core.get_now(), commands: Default::default() };
            self.core.with_context(|it| self.session.borrow_state().pending.finish_batch(it, &mut timing, 0));
            match admission {
                Admission::Admitted => {}
                Admission::BatchFull => self.core.yield_now().await,
                Admission::NeedsRefresh(owner) => self.batch.refresh_bindings(&self.core, owner).await,
                Admission::NeedsSubscribers => {
                    self.core.borrow_subscribers([commands[0].1.as_bytes()].into_iter()).await
                }
            }
        }
    }

    /// Dispatches one batch. Returns how many of `commands` it admitted, and the last admission.
    pub fn route_batch(&mut self, commands: &[OwnedCommand]) -> (usize, Admission) {
        self.core.with_request_path(|path| {
            let (mut router, mut admission) =
                (BatchRouter::new(&mut self.batch, path, &self.session), Admission::Admitted);
            let admitted = commands.iter().take_while(|(operation, name, body)| {
                let (name, body) = (name.as_bytes(), body.as_bytes());
                admission =
                    router.route_command(&Command { operation: *operation, dialect: Dialect::Line, name, body });
                admission == Admission::Admitted
            });
            let admitted_count = admitted.count();
            router.dispatch_batch();
            (admitted_count, admission)
        })
    }

    pub async fn subscribe_to(&self, interest: Interest) {
        let subscriber = Subscriber { session: self.session.id, framing: Framing::Line };
        let change = SubscriptionChange { interest, subscriber, is_subscribed: true };
        self.core.with_topics(|topics, context| topics.change_subscription(context, change));
        self.core.await_barrier(self.core.get_id()).await;
    }

    pub fn take_output(&self) -> String {
        let mut output = Vec::new();
        let write = |slices: &[IoSlice<'_>]| output.write_vectored(slices).into();
        assert!(self.session.borrow_state().output.poll_flush(write).is_ready());
        String::from_utf8(output).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.core.close_session(&self.session);
    }
}
