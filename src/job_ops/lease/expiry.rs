//! Ends a consumer's leases: when it releases them, and at the deadlines that its `Deliveries` computes.

use std::rc::Rc;
use std::time::Duration;

use crate::commit::Durability;
use crate::job::{Action, Held, Target};
use crate::job_ops::JobContext;
use crate::job_ops::redirects::{execute_in_memory, execute_instruction};
use crate::service::job::{Consumer, Instruction};
use crate::service::session::Session;
use crate::shard::Core;

/// The shortest wait before an expiry that a failed log refused is tried again.
const RETRY_DELAY_MIN: Duration = Duration::from_secs(1);

/// Stops a connection's lease timers while slow subscribers have it paused, since its reports are not read meanwhile.
pub struct PauseMonitor {
    pub(super) core: Core,
    pub(super) session: Rc<Session>,
    pub(super) consumer: Rc<Consumer>,
}

impl PauseMonitor {
    /// Must be called whenever the session's task is woken.
    pub fn update_timers(&self) {
        let deliveries = &mut self.consumer.state.borrow_mut().deliveries;
        match (deliveries.is_paused(), self.session.borrow_state().pause_count > 0) {
            (false, true) => deliveries.pause_timers(self.core.get_now()),
            (true, false) => {
                deliveries.resume_timers(self.core.get_now());
                self.consumer.fetcher_signal.raise_flag();
            }
            _ => {}
        }
    }
}

/// Returns jobs to their queues. If `is_lost`, each counts as a lost delivery.
pub(super) async fn release_leases(context: &JobContext, leases: Vec<Held>, is_lost: bool) {
    let mut targets: Vec<_> = leases.into_iter().map(Target::from).collect();
    targets.sort_unstable_by_key(|target| target.id);
    execute_in_memory(context, Action::Release { lost: is_lost }, &targets).await;
}

/// Returns `false`, without waiting, if no deadline of `consumer` has passed.
pub(super) async fn expire_leases(context: &JobContext, consumer: &Consumer) -> bool {
    if consumer.get_next_deadline().is_none_or(|deadline| deadline > context.core.get_now()) {
        return false;
    }
    let (sent, unsent) = consumer.state.borrow_mut().deliveries.take_expired(context.core.get_now());
    release_leases(context, unsent, false).await;
    for has_started in [true, false] {
        let list_expiries = || sent.iter().filter(|expiry| expiry.has_started == has_started);
        let targets: Vec<_> = list_expiries().map(|expiry| Target::from(expiry.held)).collect();
        let instruction = Instruction::new(Action::Expire { has_started }, Some(Durability::Configured));
        // A failed log refuses the worker's report too, so the lease gets another timeout.
        if execute_instruction(context, &instruction, &targets).await.is_err() {
            let (now, deliveries) = (context.core.get_now(), &mut consumer.state.borrow_mut().deliveries);
            for (lease, timeout) in list_expiries().filter_map(|expiry| Some((expiry.held.lease?, expiry.timeout))) {
                deliveries.schedule_check(lease, timeout, now + timeout.max(RETRY_DELAY_MIN));
            }
        }
    }
    // Bounds the memory of a worker that never reports on jobs that time out.
    let excess = consumer.state.borrow().deliveries.list_excess_timed_out(context.get_config().max_prefetch);
    release_leases(context, excess, false).await;
    true
}
