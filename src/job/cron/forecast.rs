//! Next runs, worked out ahead of the one step that changes a whole group.
//!
//! A rare expression takes a search through decades, and a group may hold thousands. So whoever sends the command does
//! the searching, between other work, and the group's owner only looks the answers up.

use hashbrown::HashMap;

use crate::job::Millis;
use crate::job::schedule::Schedule;
use crate::zone::Zone;

/// For an expression in a zone: a time, and its first tick after that.
#[derive(Debug, Default)]
pub struct Forecasts(HashMap<(String, Zone), (Millis, Option<Millis>)>);

impl Forecasts {
    /// As [`Schedule::next_after`], but searches only if no earlier answer still holds.
    pub fn next_after(&mut self, schedule: &Schedule, zone: Zone, after: Millis) -> Option<Millis> {
        let key = (schedule.as_str().to_owned(), zone);
        match self.0.get(&key) {
            Some(&(since, next)) if since <= after && next.is_none_or(|next| after < next) => next,
            _ => self.0.entry(key).insert((after, schedule.next_after(zone, after))).get().1,
        }
    }
}
