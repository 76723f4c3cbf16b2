//! The names of queues and topics, and a table that is looked up by them.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::HashTable;
use slab::Slab;

use crate::scan::are_equal;

pub const NAME_BYTES_MAX: usize = 255;

/// 1 to 255 bytes of UTF-8, without control characters. Only a topic name may contain spaces.
#[derive(Clone)]
pub struct Name(Storage);

#[derive(Clone)]
enum Storage {
    Inline(heapless::String<22, u8>),
    Heap(Box<str>),
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("invalid name: use 1 to 255 bytes of UTF-8, without control characters; a queue name cannot contain spaces")]
pub struct InvalidName;

impl Name {
    pub fn new(bytes: &[u8]) -> Result<Name, InvalidName> {
        Name::check(bytes).map(Name::from_checked)
    }

    pub fn new_topic(bytes: &[u8]) -> Result<Name, InvalidName> {
        Name::check_topic(bytes).map(Name::from_checked)
    }

    fn from_checked(text: &str) -> Name {
        Name(text.try_into().map_or_else(|_| Storage::Heap(text.into()), Storage::Inline))
    }

    /// Returns `bytes` as text, if they are a valid queue name.
    pub fn check(bytes: &[u8]) -> Result<&str, InvalidName> {
        if bytes.contains(&b' ') { Err(InvalidName) } else { Name::check_topic(bytes) }
    }

    /// Returns `bytes` as text, if they are a valid topic name.
    pub fn check_topic(bytes: &[u8]) -> Result<&str, InvalidName> {
        let text = str::from_utf8(bytes).map_err(|_| InvalidName)?;
        let is_printable = bytes.iter().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~'))
            || !text.contains(char::is_control);
        if is_printable && (1..=NAME_BYTES_MAX).contains(&text.len()) { Ok(text) } else { Err(InvalidName) }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Storage::Inline(text) => text,
            Storage::Heap(text) => text,
        }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.as_str().as_bytes()
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Name) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_bytes().hash(hasher);
    }
}

/// Lets a map of names be asked with the unchecked bytes of a request.
impl std::borrow::Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), formatter)
    }
}

/// Where an entry stands in a [`NameTable`]. It keeps its row for as long as it exists.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Row(u32);

impl Row {
    pub fn next(self) -> Row {
        Row(self.0 + 1)
    }
}

/// A map from names that can be walked in slices while it changes.
pub struct NameTable<V> {
    /// Each row with its name's hash, so that growing never has to visit the names.
    index: HashTable<(Row, u32)>,
    rows: Slab<(Name, V)>,
    hasher: foldhash::fast::RandomState,
}

impl<V> Default for NameTable<V> {
    fn default() -> Self {
        NameTable { index: HashTable::new(), rows: Slab::new(), hasher: Default::default() }
    }
}

/// The index takes its bucket from the low bits of a hash and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V> NameTable<V> {
    /// What an entry costs, beside a long name and whatever its value owns.
    pub const ROW_BYTES: usize = size_of::<(Name, V)>() + 16;

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    fn hash(&self, name: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        hasher.finish() as u32
    }

    pub fn find(&self, name: &[u8]) -> Option<Row> {
        let hash = self.hash(name);
        let is_it = |&(row, row_hash): &(Row, u32)| row_hash == hash && are_equal(self.name(row).as_bytes(), name);
        self.index.find(widen(hash), is_it).map(|&(row, _)| row)
    }

    /// Adds a name that is not in the table.
    pub fn insert(&mut self, name: Name, value: V) -> Row {
        let hash = self.hash(name.as_bytes());
        let row = Row(self.rows.insert((name, value)).try_into().expect("memory runs out before the rows do"));
        self.index.insert_unique(widen(hash), (row, hash), |&(_, hash)| widen(hash));
        row
    }

    pub fn remove(&mut self, row: Row) -> (Name, V) {
        let (name, value) = self.rows.remove(row.0 as usize);
        let entry = self.index.find_entry(widen(self.hash(name.as_bytes())), |&(other, _)| other == row);
        entry.expect("every row is indexed").remove();
        if self.rows.is_empty() && self.rows.capacity() > 1024 {
            *self = NameTable::default();
        }
        (name, value)
    }

    #[inline]
    pub fn name(&self, row: Row) -> &Name {
        &self.rows[row.0 as usize].0
    }

    #[inline(always)]
    pub fn get(&self, row: Row) -> Option<(&Name, &V)> {
        self.rows.get(row.0 as usize).map(|(name, value)| (name, value))
    }

    pub fn get_mut(&mut self, row: Row) -> Option<(&Name, &mut V)> {
        self.rows.get_mut(row.0 as usize).map(|(name, value)| (&*name, value))
    }

    /// Whether no entry stands at `row` or after it.
    pub fn ends_before(&self, row: Row) -> bool {
        row.0 as usize >= self.rows.capacity()
    }

    /// Visits a bounded run of rows, and says where the next run starts. A walk from `Row::default()` meets every
    /// entry that exists throughout it, once.
    pub fn walk(&self, from: Row, mut visit: impl FnMut(&Name, &V)) -> Option<Row> {
        let end = Row(from.0 + 2048);
        (from.0..end.0).filter_map(|row| self.get(Row(row))).for_each(|(name, value)| visit(name, value));
        (!self.ends_before(end)).then_some(end)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, V)> {
        self.rows.iter().map(|(_, entry)| entry)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.rows.iter_mut().map(|(_, (_, value))| value)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (Name, V)> {
        self.rows.into_iter().map(|(_, entry)| entry)
    }
}

impl<V> std::ops::Index<Row> for NameTable<V> {
    type Output = V;

    #[inline]
    fn index(&self, row: Row) -> &V {
        &self.rows[row.0 as usize].1
    }
}

impl<V> std::ops::IndexMut<Row> for NameTable<V> {
    #[inline]
    fn index_mut(&mut self, row: Row) -> &mut V {
        &mut self.rows[row.0 as usize].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_printable_words() {
        for good in ["a", "caf\u{e9}.orders:1", &"x".repeat(255)] {
            assert_eq!(Name::new(good.as_bytes()).unwrap().as_str(), good);
        }
        for bad in [&b""[..], b"a b", b"a\r", b"\x7f", b"\xff", "\u{85}".as_bytes(), &[b'x'; 256]] {
            assert_eq!(Name::new(bad), Err(InvalidName), "{bad:?}");
        }
    }

    #[test]
    fn a_walk_meets_each_lasting_entry_once_while_the_table_changes() {
        let name = |number: u32| Name::new(number.to_string().as_bytes()).unwrap();
        let mut table = NameTable::default();
        (0..10_000).for_each(|number| _ = table.insert(name(number), number));
        let (mut met, mut from, mut doomed) = (Vec::new(), Some(Row::default()), (1..10_000).step_by(2));
        while let Some(row) = from {
            from = table.walk(row, |_, &number| met.push(number));
            for number in doomed.by_ref().take(500) {
                table.remove(table.find(name(number).as_bytes()).unwrap());
                table.insert(name(number + 10_000), number + 10_000);
            }
        }
        met.retain(|number| number % 2 == 0);
        assert_eq!(met, (0..10_000).step_by(2).collect::<Vec<_>>());
    }
}
