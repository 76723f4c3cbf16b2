//! Which core owns which name.

/// Names hash to this many slots, and slots map to cores. Nothing stored or shown to a client holds a core's number.
pub const SLOTS: u16 = 1024;

/// One of the server's cores, counted from 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreId(pub u16);

impl CoreId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The slot of a name: its 64-bit XXH3 hash, modulo [`SLOTS`]. Stored data depends on this never changing.
#[inline(always)]
pub fn slot_of(name: &[u8]) -> u16 {
    (xxhash_rust::xxh3::xxh3_64(name) % u64::from(SLOTS)) as u16
}

/// How the slots are dealt to a number of cores.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layout {
    cores: std::num::NonZeroU16,
    /// 2^32 / `cores`, rounded up. Multiplying by it takes the place of a division, which would cost more than the hash.
    reciprocal: u64,
}

impl Layout {
    pub fn new(cores: usize) -> Layout {
        let cores = u16::try_from(cores).ok().and_then(std::num::NonZeroU16::new);
        let cores = cores.expect("the configuration bounds the core count");
        Layout { cores, reciprocal: (1u64 << 32).div_ceil(cores.get().into()) }
    }

    pub fn core_count(self) -> usize {
        self.cores.get().into()
    }

    pub fn cores(self) -> impl Iterator<Item = CoreId> + Clone + use<> {
        (0..self.cores.get()).map(CoreId)
    }

    #[inline(always)]
    pub fn owner_of_slot(self, slot: u16) -> CoreId {
        CoreId(slot - ((u64::from(slot) * self.reciprocal) >> 32) as u16 * self.cores.get())
    }

    #[inline(always)]
    pub fn owner_of(self, name: &[u8]) -> CoreId {
        self.owner_of_slot(slot_of(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_goes_to_the_core_of_its_remainder() {
        for (cores, slot) in (1..=SLOTS).flat_map(|cores| (0..SLOTS).map(move |slot| (cores, slot))) {
            assert_eq!(Layout::new(cores.into()).owner_of_slot(slot), CoreId(slot % cores));
        }
    }

    #[test]
    fn the_hash_is_xxh3() {
        // The published XXH3-64 of no bytes is 0x2D06800538D394C2.
        assert_eq!(slot_of(b""), 0x94C2 % 1024);
    }
}
