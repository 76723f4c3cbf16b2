//! FIFO wait lists, for blocked `poll`s and for idle job consumers.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::HashMap;

use crate::name::Name;

/// One list for each key. A waiter may be in several, and has the same arrival number in all of them.
pub struct WaitLists<K, W> {
    /// None is empty.
    lists: HashMap<K, BTreeMap<u64, W>>,
    last_arrival: u64,
}

impl<K, W> Default for WaitLists<K, W> {
    fn default() -> Self {
        Self { lists: HashMap::new(), last_arrival: 0 }
    }
}

impl<K: Eq + Hash, W: Copy> WaitLists<K, W> {
    /// Returns the waiter's arrival number.
    pub fn push_waiter(&mut self, keys: impl IntoIterator<Item = K>, waiter: W) -> u64 {
        self.last_arrival += 1;
        keys.into_iter().for_each(|key| _ = self.lists.entry(key).or_default().insert(self.last_arrival, waiter));
        self.last_arrival
    }

    pub fn remove_waiter(&mut self, keys: impl IntoIterator<Item = K>, arrival: u64) {
        for key in keys {
            if self.lists.get_mut(&key).is_some_and(|list| list.remove(&arrival).is_some() && list.is_empty()) {
                self.lists.remove(&key);
            }
        }
    }

    /// Returns the longest waiter for `key`, with its arrival number.
    pub fn get_first(&self, key: &K) -> Option<(u64, W)> {
        self.lists.get(key)?.first_key_value().map(|(arrival, waiter)| (*arrival, *waiter))
    }
}

/// Waiters for one queue each. The queue need not exist.
pub struct Waiters<W> {
    lists: WaitLists<Name, W>,
    positions: HashMap<W, (Name, u64)>,
}

impl<W> Default for Waiters<W> {
    fn default() -> Self {
        Self { lists: WaitLists::default(), positions: HashMap::new() }
    }
}

impl<W: Copy + Eq + Hash> Waiters<W> {
    #[inline]
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn add_waiter(&mut self, queue: Name, waiter: W) {
        let arrival = self.lists.push_waiter([queue.clone()], waiter);
        self.positions.insert(waiter, (queue, arrival));
    }

    /// Returns whether `waiter` was still waiting.
    pub fn remove_waiter(&mut self, waiter: W) -> bool {
        self.positions.remove(&waiter).map(|(queue, arrival)| self.lists.remove_waiter([queue], arrival)).is_some()
    }

    pub fn list_queues(&self) -> Vec<Name> {
        self.positions.values().map(|(queue, _)| queue.clone()).collect()
    }

    pub fn pop_waiter(&mut self, queue: &Name) -> Option<W> {
        let (_, waiter) = self.lists.get_first(queue)?;
        self.remove_waiter(waiter);
        Some(waiter)
    }
}
