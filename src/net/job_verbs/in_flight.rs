//! The groups of one connection whose replies wait for an fsync, in request order.

use std::collections::VecDeque;
use std::future::{pending, ready};

use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;

use super::replies::Replies;
use crate::net::reader::RequestReader;
use crate::net::responder::Responder;
use crate::service::session::BatchTiming;

/// No further group starts while those in flight count for more than this. Decoded jobs and their results take several
/// times the bytes of their requests.
const IN_FLIGHT_BYTES_MAX: usize = 2 << 20;
/// What a group counts for beside its bytes, which also bounds the number of groups.
const GROUP_OVERHEAD_BYTES: usize = 2 << 10;

pub struct InFlightGroups<'a> {
    responder: Responder<'a>,
    /// Only the first is polled. The others wait only for commits, and for the groups before them.
    groups: VecDeque<Group>,
    total_bytes: usize,
}

struct Group {
    replies: BoxedLocal<Replies>,
    timing: BatchTiming,
    bytes: usize,
}

impl<'a> InFlightGroups<'a> {
    pub fn new(responder: Responder<'a>) -> Self {
        Self { responder, groups: VecDeque::new(), total_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Adds the requests that `reader` has counted, whose size is `bytes`, as a group that ends with `replies`.
    pub fn push_group(
        &mut self,
        reader: &mut RequestReader<'_>,
        bytes: usize,
        replies: impl Future<Output = Replies> + 'static,
    ) {
        let timing =
            BatchTiming { read_at: reader.timing.read_at, commands: std::mem::take(&mut reader.timing.commands) };
        let bytes = bytes + GROUP_OVERHEAD_BYTES;
        self.total_bytes += bytes;
        self.groups.push_back(Group { replies: replies.boxed_local(), timing, bytes });
    }

    /// Writes `replies` as soon as those of all earlier groups are written.
    pub fn push_replies(&mut self, reader: &mut RequestReader<'_>, mut replies: Replies) {
        if self.is_empty() {
            self.responder.write_bytes(&mut replies.bytes);
            reader.record_latencies();
        } else {
            self.push_group(reader, replies.bytes.len(), ready(replies));
        }
    }

    /// Waits for `work`, and meanwhile writes the replies of the groups that complete. Every wait must go through this,
    /// since a group holds key reservations and delays checkpoints until it is polled.
    pub async fn release_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let release_groups = async {
            self.release_all().await;
            pending().await
        };
        work.or(release_groups).await
    }

    pub async fn wait_for_capacity(&mut self) {
        self.release_down_to(IN_FLIGHT_BYTES_MAX).await;
    }

    pub async fn release_all(&mut self) {
        self.release_down_to(0).await;
    }

    /// The future may be dropped at any point.
    async fn release_down_to(&mut self, bytes_max: usize) {
        while self.total_bytes > bytes_max
            && let Some(group) = self.groups.front_mut()
        {
            self.responder.write_bytes(&mut (&mut group.replies).await.bytes);
            self.responder.core.with_context(|context| group.timing.record_latencies(context));
            self.total_bytes -= group.bytes;
            self.groups.pop_front();
        }
    }
}
