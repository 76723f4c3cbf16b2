//! The job verbs, over the same operations as HTTP.
//!
//! The consecutive requests with one verb that have been read run as a group, which shares its messages between shards
//! and its fsync. Each request still gets the reply that it would have had alone, and they take effect in order.
//!
//! A group of `enqueue`s or `ack`s that waits for an fsync stays in flight while the following groups run. Control
//! returns to the connection only when none is left, so that no other command can overtake one.

mod arguments;
mod calls;
mod in_flight;
mod replies;
mod take;
mod writes;

use futures_lite::FutureExt;

use self::in_flight::InFlightGroups;
use self::take::Worker;
use super::reader::RequestReader;
use super::responder::Responder;
use crate::access::Need;
use crate::job_ops::{EnqueueOrder, Jobs};
use crate::protocol::Verb;

#[derive(Default)]
pub struct JobCommands {
    worker: Worker,
}

impl JobCommands {
    pub fn has_taken(&self) -> bool {
        self.worker.has_taken()
    }

    /// Releases every job that the connection holds.
    pub fn return_jobs(&mut self) {
        self.worker.release_jobs();
    }

    pub fn monitor_worker<'a, T>(&self, responder: Responder<'a>) -> impl Future<Output = T> + use<'a, T> {
        self.worker.monitor_connection(responder)
    }

    /// Runs the next request, which has the job verb `verb`, and those behind it that can overlap with it.
    pub async fn run_verb(&mut self, reader: &mut RequestReader<'_>, mut verb: Verb) {
        reader.responder.wait_for_commits().await;
        let jobs = Jobs::new(reader.responder.core.clone());
        let (mut in_flight, mut enqueue_order) = (InFlightGroups::new(reader.responder), EnqueueOrder::default());
        loop {
            match verb {
                Verb::Enqueue => writes::run_enqueues(&jobs, reader, &mut in_flight, &mut enqueue_order).await,
                Verb::Ack => writes::run_acks(&jobs, reader, &mut in_flight).await,
                Verb::Take => self.worker.run_takes(&jobs.context, reader, &mut in_flight).await,
                _ => calls::run_calls(&jobs, reader, verb).await,
            }
            // An enqueue takes effect after its commit, so only another enqueue, which waits for it, may start early.
            let may_overlap = |next: &Verb| match next {
                Verb::Enqueue => true,
                Verb::Ack | Verb::Take => verb != Verb::Enqueue,
                _ => false,
            };
            let Some(next) = read_next_verb(reader, &mut in_flight).await.filter(may_overlap) else { break };
            verb = next;
        }
        in_flight.release_all().await;
    }
}

/// Returns the verb of the next request, if it arrives while a group is in flight and the connection may run it.
async fn read_next_verb(reader: &mut RequestReader<'_>, in_flight: &mut InFlightGroups<'_>) -> Option<Verb> {
    if in_flight.is_empty() {
        return None;
    }
    let Responder { core, session, transport } = reader.responder;
    in_flight.wait_for_capacity().await;
    let read_verb = async {
        loop {
            if let Some(request) = reader.input.peek_requests().next() {
                return Some(request.verb);
            }
            // Lets the event loop start the fsync, and serve other connections.
            core.yield_now().await;
            if reader.input.is_full() || reader.is_leaving() || !reader.read_input().await {
                return None;
            }
        }
    };
    let wait_until_idle = async {
        in_flight.release_all().await;
        None
    };
    let verb = wait_until_idle.or(read_verb).await?;
    let has_space = in_flight.release_during(reader.responder.wait_for_space()).await;
    let is_permitted = transport.pass.roles().permit(Need::of_verb(verb)).is_ok();
    (has_space && is_permitted && session.borrow_state().pause_count == 0).then_some(verb)
}
