//! Finds the intended name for a misspelt setting, field, parameter or subcommand.

/// Returns the candidate with the least edit distance from `name`, ignoring case and treating `-` as `_`.
///
/// The distance is at most 2, and at most a third of the candidate's length. It must stay that strict: a match decides
/// whether an unknown environment variable stops the server from starting.
pub fn find_closest_name<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let normalize_name = |name: &str| name.to_lowercase().replace('-', "_");
    let name = normalize_name(name);
    let distances = candidates.map(|candidate| (strsim::osa_distance(&name, &normalize_name(candidate)), candidate));
    distances.filter(|(distance, candidate)| *distance <= (candidate.len() / 3).min(2)).min().map(|(_, name)| name)
}
