//! Truncates a page to the size that its reply may take in memory.

use super::JobContext;
use crate::job::{JobError, Page};
use crate::memory::UNCOUNTED_REPLY_BYTES_MAX;

const PAGE_BYTES_MAX: usize = 64 << 20;
/// A page is also limited to this fraction of `limits.max_memory`, since its reply is built whole.
const PAGES_PER_MEMORY_LIMIT: usize = 32;

/// Returns the first `limit` of `items`, or fewer if they are large. A large page is refused while the buffer pool is
/// full, before any time is spent on encoding it.
pub(super) fn truncate_page<T>(
    context: &JobContext,
    mut items: Vec<T>,
    limit: usize,
    count_bytes: impl Fn(&T) -> usize,
) -> Result<Page<T>, JobError> {
    let memory = context.core.get_memory();
    let bytes_max = (memory.get_limit() / PAGES_PER_MEMORY_LIMIT).clamp(UNCOUNTED_REPLY_BYTES_MAX, PAGE_BYTES_MAX);
    let (mut item_count, mut page_bytes) = (0, 0);
    while item_count < limit.min(items.len()) && page_bytes < bytes_max {
        page_bytes += count_bytes(&items[item_count]);
        item_count += 1;
    }
    if page_bytes > UNCOUNTED_REPLY_BYTES_MAX && !memory.has_buffer_room() {
        return Err(JobError::Unavailable("out of memory".into()));
    }
    let more = items.len() > item_count;
    items.truncate(item_count);
    Ok(Page { items, more })
}
