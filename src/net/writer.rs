//! The writing half of a connection. It runs in the same task as the reading half, after it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use super::responder::Responder;
use crate::service::topic::get_subscriber_buffer_limit;

/// Writes whatever reaches the session's output. It never completes: a failure marks the session broken instead, so
/// that the reading half is never dropped in the middle of a command.
pub async fn write_output<T>(Responder { core, session, transport }: Responder<'_>) -> T {
    let mut slow_subscriber_timer = None;
    poll_fn(|task| {
        let state = &mut *session.borrow_state();
        let (was_broken, initial_bytes) = (state.is_broken, state.output.len());
        if !was_broken && let Poll::Ready(Err(_)) = state.output.poll_flush(|bytes| transport.poll_send(task, bytes)) {
            state.is_broken = true;
        }

        if let Some(congested_since) = state.congested_since {
            let (timeout, buffer_limit) =
                core.with_context(|it| (it.config.limits.slow_subscriber_timeout, get_subscriber_buffer_limit(it)));
            let has_drained = state.count_unwritten_bytes() <= buffer_limit / 2;
            let timer = slow_subscriber_timer.get_or_insert_with(|| core.sleep_until(congested_since + timeout));
            if !has_drained && !state.is_broken && Pin::new(timer).poll(task).is_ready() {
                core.with_stats(|stats| state.disconnect_slow_subscriber(stats));
            }
            if has_drained || state.is_broken {
                core.with_context(|context| state.resume_publishers(context));
                slow_subscriber_timer = None;
            }
        }

        if let Some(unread_bytes) = state.disconnected_with_bytes.take() {
            tracing::warn!(peer = transport.peer(), unread_bytes, "disconnected a slow subscriber");
        }
        if state.is_broken {
            state.output.clear();
        }
        if state.is_broken != was_broken || state.awaits_output_space && state.output.len() < initial_bytes {
            task.waker().wake_by_ref();
        }
        state.register_waker(task);
        Poll::Pending
    })
    .await
}
