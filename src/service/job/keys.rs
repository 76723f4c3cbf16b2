//! One shard's partition of the unique keys and batch keys.

use crate::job::{Claim, Claims, KeyHash};
use crate::rpc::ReplyHandle;
use crate::service::ShardContext;

/// A claim's share of its index.
const CLAIM_BYTES: usize = 40;

#[derive(Default)]
pub(super) struct KeyIndex {
    claims: Claims<ReplyHandle<Vec<Claim>>>,
}

impl KeyIndex {
    /// Answers `reply` now, or when the conflicting reservations have been released.
    pub fn reserve_keys(&mut self, context: &mut ShardContext, claims: Vec<Claim>, reply: ReplyHandle<Vec<Claim>>) {
        if let Some((reply, earlier_claims)) = self.claims.reserve(reply, claims) {
            context.send_response(reply, earlier_claims);
        }
    }

    pub fn release_keys(&mut self, context: &mut ShardContext, hashes: &[KeyHash]) {
        for (reply, earlier_claims) in self.claims.release(hashes) {
            context.send_response(reply, earlier_claims);
        }
    }

    pub fn list_claims(&self, cursors: &[Claim], page_size: usize) -> Vec<Claim> {
        let mut claims = Vec::new();
        cursors.iter().for_each(|cursor| self.claims.list_newest(cursor.hash, cursor.id, page_size, &mut claims));
        claims
    }

    pub fn update_claims(&mut self, changes: impl IntoIterator<Item = (Claim, bool)>) {
        for (claim, is_added) in changes {
            if is_added { self.claims.add(claim) } else { self.claims.remove(claim) }
        }
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.claims.len() * CLAIM_BYTES
    }
}
