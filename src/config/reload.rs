//! Which settings a running server can take up.

use super::Config;
use super::sources::settings;

impl Config {
    /// What a server running with `self` runs with once it has reloaded `wanted`.
    ///
    /// Check the result again: a file that is safe as a whole may not be with the address that is still bound.
    pub fn reloaded(&self, wanted: &Self) -> Self {
        let mut next = self.clone();
        next.queues = wanted.queues.clone();
        next.limits = wanted.limits.clone();
        next.log = wanted.log.clone();
        next.access = wanted.access.clone();
        // Turning TLS on or off changes what the ports speak, for which clients must be ready.
        if self.tls.certificate.is_some() == wanted.tls.certificate.is_some() {
            next.tls = wanted.tls.clone();
        }
        next
    }

    /// The keys whose values differ in `other`.
    pub fn keys_that_differ(&self, other: &Self) -> Vec<String> {
        let (ours, theirs) = (settings(self), settings(other));
        let mut keys: Vec<_> = ours.keys().chain(theirs.keys()).cloned().collect();
        keys.retain(|key| ours.get(key) != theirs.get(key));
        keys.sort();
        keys.dedup();
        keys
    }
}
