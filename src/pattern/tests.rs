use std::collections::HashMap;

use fastrand::Rng;

use super::*;

/// Few letters, so that random patterns often match random names.
const LETTERS: [&str; 4] = ["a", "b", ".", "é"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn random_name(rng: &mut Rng) -> String {
    (0..rng.usize(..10)).map(|_| pick(rng, &LETTERS)).collect()
}

fn random_glob(rng: &mut Rng) -> Vec<&'static str> {
    let pieces = ["a", "b", ".", "é", "a", "b", "*", "*", "?", "[ab]", "[^a]"];
    (0..rng.usize(..8)).map(|_| pick(rng, &pieces)).collect()
}

fn random_regex(rng: &mut Rng, depth: u32) -> String {
    let piece = |rng: &mut Rng| match rng.u8(..10) {
        0 if depth > 0 => format!("({}|{})", random_regex(rng, depth - 1), random_regex(rng, depth - 1)),
        1 if depth > 0 => format!("(?:{}){}", random_regex(rng, depth - 1), pick(rng, &["*", "+", "?", "{2}"])),
        _ => pick(rng, &["a", "b", r"\.", "é", "ab", "ba", ".", ".*", "[^a]", "^", "$"]).to_owned(),
    };
    let body: String = (0..rng.usize(1..4)).map(|_| piece(rng)).collect();
    format!("{}{body}{}", pick(rng, &["", "", "^"]), pick(rng, &["", "", "$"]))
}

fn naive_glob(pieces: &[&str], name: &[char]) -> bool {
    match (pieces, name) {
        ([], _) => name.is_empty(),
        (["*", rest @ ..], _) => (0..=name.len()).any(|skipped| naive_glob(rest, &name[skipped..])),
        (_, []) => false,
        ([piece, rest @ ..], [next, tail @ ..]) => {
            let fits = match *piece {
                "?" => true,
                "[ab]" => matches!(next, 'a' | 'b'),
                "[^a]" => *next != 'a',
                plain => plain.starts_with(*next),
            };
            fits && naive_glob(rest, tail)
        }
    }
}

#[test]
fn globs_agree_with_a_naive_matcher() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let pieces = random_glob(rng);
        let pattern = Pattern::glob(&pieces.concat()).unwrap();
        for name in (0..30).map(|_| random_name(rng)) {
            let expected = naive_glob(&pieces, &name.chars().collect::<Vec<_>>());
            assert_eq!(pattern.matches(&name), expected, "seed {seed}: {pattern:?} on {name:?}");
        }
    }
}

#[test]
fn expressions_agree_with_the_regex_crate() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let source = random_regex(rng, 2);
        let (pattern, reference) = (Pattern::regex(&source).unwrap(), ::regex::Regex::new(&source).unwrap());
        for name in (0..30).map(|_| random_name(rng)) {
            assert_eq!(pattern.matches(&name), reference.is_match(&name), "seed {seed}: {pattern:?} on {name:?}");
        }
    }
}

#[test]
fn the_map_finds_each_match_once_through_inserts_and_removals() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let pool: Vec<_> = (0..40)
            .flat_map(|_| [Pattern::glob(&random_glob(rng).concat()), Pattern::regex(&random_regex(rng, 1))])
            .map(Result::unwrap)
            .collect();
        let (mut map, mut model) = (PatternMap::default(), HashMap::new());
        for step in 0..300 {
            let pattern = &pool[rng.usize(..pool.len())];
            if rng.u8(..3) == 0 {
                assert_eq!(map.remove(pattern), model.remove(pattern), "seed {seed}");
            } else {
                let expected = model.entry(pattern.clone()).or_insert(step);
                assert_eq!(map.get_or_insert_with(pattern.clone(), || step), expected, "seed {seed}");
            }
            let name = random_name(rng);
            let mut found = Vec::new();
            map.for_each_match(&name, |_, &value| found.push(value));
            let mut expected: Vec<_> = model.iter().filter(|(key, _)| key.matches(&name)).map(|(_, &at)| at).collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!((found, map.len()), (expected, model.len()), "seed {seed}: {name:?}");
        }
    }
}

#[test]
fn no_search_exceeds_the_cost_limit_of_the_admitted_patterns() {
    const COST_MAX: usize = 20_000;
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let (mut map, mut admitted, mut refused_count) = (PatternMap::default(), Vec::new(), 0);
        for _ in 0..200 {
            let pattern = if rng.bool() {
                Pattern::glob(&random_glob(rng).concat())
            } else {
                Pattern::regex(&random_regex(rng, 1))
            };
            let pattern = pattern.unwrap();
            if map.has_capacity_for(&pattern, COST_MAX) {
                map.get_or_insert_with(pattern.clone(), || ());
                admitted.push(pattern);
            } else {
                refused_count += 1;
                map.remove(&admitted.swap_remove(rng.usize(..admitted.len())));
            }
            let topic: String = (0..cost::TOPIC_BYTES_MAX / 2).map(|_| pick(rng, &LETTERS)).collect();
            let step_count = map.search_topic(&topic, |_, ()| {}).step_count;
            assert!(step_count <= COST_MAX * topic.len() / cost::TOPIC_BYTES_MAX, "seed {seed}: {step_count} steps");
        }
        assert!(refused_count > 0, "seed {seed}");
        admitted.iter().for_each(|pattern| _ = map.remove(pattern));
        let wildcard = Pattern::glob("*").unwrap();
        assert!(map.has_capacity_for(&wildcard, wildcard.estimate_cost()), "seed {seed}: removal leaked cost");
    }
}

#[test]
fn globs_read_sets_and_escapes() {
    let cases = [
        ("h[a-c]t", "hbt", "hdt"),
        ("h[c-a]t", "hbt", "h-t"),
        ("h[^a-c]t", "hét", "hat"),
        ("[a-]", "-", "b"),
        (r"[\]]", "]", r"\"),
        (r"a\*", "a*", "ab"),
        (r"a\", r"a\", "a"),
        ("a[bc", "ac", "a[bc"),
        ("caf?", "café", "caf"),
        ("orders", "orders", "orders.eu"),
    ];
    for (source, hit, miss) in cases {
        let glob = Pattern::glob(source).unwrap();
        assert!(glob.matches(hit) && !glob.matches(miss), "{source}");
    }
}

#[test]
fn shorthand_classes_are_ascii() {
    let cases = [
        (r"^\w+$", "a_1", "é"),
        (r"^\W$", "é", "a"),
        (r"^[\d.]+$", "1.2", "٣"),
        (r"\beu\b", "éeu", "neu"),
        (r"^\pL+$", "é", "1"),
    ];
    for (source, hit, miss) in cases {
        let regex = Pattern::regex(source).unwrap();
        assert!(regex.matches(hit) && !regex.matches(miss), "{source}");
    }
}

#[test]
fn patterns_that_trap_a_backtracker_finish() {
    let name = "a".repeat(255);
    assert!(!Pattern::glob(&("a*".repeat(100) + "b?")).unwrap().matches(&name));
    assert!(!Pattern::regex("(a*)*(a|aa)+b").unwrap().matches(&name));
}

#[test]
fn oversized_and_malformed_patterns_are_refused() {
    assert_eq!(Pattern::regex("(a{1000}){1000}"), Err(PatternError::TooLarge));
    assert_eq!(Pattern::regex("(((a{1000}){1000}){1000}){1000}"), Err(PatternError::TooLarge));
    assert_eq!(Pattern::glob(&"a".repeat(1025)), Err(PatternError::TooLong));
    assert_eq!(Pattern::regex("(a").unwrap_err().to_string(), "invalid regular expression: unclosed group");
    assert!(matches!(Pattern::regex(&("(".repeat(200) + &")".repeat(200))), Err(PatternError::Invalid(_))));
}

#[test]
fn ignoring_case_in_many_wide_classes_is_refused() {
    for wide in ["[ -\u{10ffff}]", r"\p{Any}", r"[\Wa]", "[a[^b]]", r"[\W--\W]", r"\P{Any}"] {
        assert!(Pattern::regex(&wide.repeat(20)).is_ok(), "{wide}");
        assert_eq!(Pattern::regex(&format!("(?i:{})", wide.repeat(20))), Err(PatternError::TooLarge), "{wide}");
    }
    assert!(Pattern::regex(r"(?i)^café\.[^.]+\.[^.]+\.[\pL\d]+\W\S+").unwrap().matches("CAFÉ.a.b.É1-x"));
}

#[test]
fn everyday_patterns_are_small() {
    assert!(Pattern::glob("orders.*.12345").unwrap().heap_bytes() < 400);
    assert!(Pattern::regex(r"^orders\.12345\.").unwrap().heap_bytes() < 400);
    assert!(Pattern::regex(r"^orders\.\w+\.\d+$").unwrap().heap_bytes() < 2000);
}

#[test]
fn a_glob_differs_from_the_expression_with_the_same_source() {
    assert_eq!(Pattern::glob("a"), Pattern::glob("a"));
    assert_ne!(Pattern::glob("a"), Pattern::regex("a"));
}
