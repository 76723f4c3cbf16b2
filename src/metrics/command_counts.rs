//! A count for each verb, cheap to increment and to reset.

use crate::protocol::Verb;

pub struct CommandCounts {
    counts: [u32; Verb::COUNT],
    /// One bit for each verb whose count is not 0.
    used_mask: u64,
}

impl Default for CommandCounts {
    fn default() -> Self {
        const { assert!(Verb::COUNT <= u64::BITS as usize) };
        Self { counts: [0; _], used_mask: 0 }
    }
}

impl CommandCounts {
    #[inline(always)]
    pub fn count_verb(&mut self, verb: Verb) {
        self.counts[verb as usize] += 1;
        self.used_mask |= 1 << verb as u8;
    }

    pub fn is_empty(&self) -> bool {
        self.used_mask == 0
    }

    pub fn drain_counts(&mut self, mut visit: impl FnMut(Verb, u64)) {
        while self.used_mask != 0 {
            let index = self.used_mask.trailing_zeros() as usize;
            self.used_mask &= self.used_mask - 1;
            visit(Verb::ALL[index], std::mem::take(&mut self.counts[index]).into());
        }
    }
}
