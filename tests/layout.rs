//! Imports point down the map at the top of `src/lib.rs`, and only `runtime` names glommio.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<&'static str, usize> {
    let map = include_str!("../src/lib.rs").split("```").nth(1).unwrap();
    let names = |row: &'static str| row.strip_prefix("//! ").unwrap_or_default().split("   ").next().unwrap();
    map.lines().enumerate().flat_map(|(index, row)| names(row).split_whitespace().map(move |it| (it, index))).collect()
}

/// The code under `path`, without comments and tests, which may start a whole server.
fn code(path: &Path) -> String {
    if path.ends_with("tests.rs") || path.ends_with("simulation") {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().split_inclusive('\n');
        lines.filter(|line| !line.trim_start().starts_with("//")).collect()
    } else {
        String::new()
    }
}

fn modules() -> BTreeMap<String, String> {
    let paths = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap().map(|entry| entry.unwrap().path());
    let modules = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), code(&path)));
    modules.filter(|(name, _)| !["lib", "main", "fuzzing"].contains(&&**name)).collect()
}

/// The modules that `code` names. What the crate's root exports counts for the module that it comes from.
fn imports(code: &str) -> BTreeSet<String> {
    let paths = Regex::new(r"crate::(\w+|\{[^;]*)").unwrap();
    let firsts = Regex::new(r"(?:^|[{,]\s*)(\w+)(?:::(?:\w+::)*(?:\{[^}]*)?)?").unwrap();
    let module = |name: &str| match name {
        "Client" | "Router" | "Subscriber" | "Worker" => "client".to_owned(),
        "Pattern" | "PatternError" => "pattern".to_owned(),
        "Reloaded" | "Server" => "server".to_owned(),
        name => name.to_owned(),
    };
    let trees = paths.captures_iter(code).map(|path| path.get(1).unwrap().as_str());
    trees.flat_map(|tree| firsts.captures_iter(tree)).map(|first| module(&first[1])).collect()
}

#[test]
fn imports_point_down_the_map_and_never_in_a_circle() {
    let rows = rows();
    let row = |module: &str| *rows.get(module).unwrap_or_else(|| panic!("the map in src/lib.rs lacks {module}"));
    let mut left: BTreeMap<_, _> = modules().into_iter().map(|(name, code)| (name, imports(&code))).collect();
    assert!(left.keys().eq(rows.keys()), "the map lists {:?}, but src has {:?}", rows.keys(), left.keys());
    assert!(left["server"].contains("shard") && left["cli"].contains("server"));

    for (module, imported) in &left {
        imported.iter().for_each(|other| assert!(row(other) >= row(module), "{module} imports {other}, from above"));
    }
    while !left.is_empty() {
        let is_leaf = |module: &&String| left[*module].iter().all(|it| it == *module || !left.contains_key(it));
        let leaf = left.keys().find(is_leaf).unwrap_or_else(|| panic!("a circle among {:?}", left.keys())).clone();
        left.remove(&leaf);
    }
}

#[test]
fn only_the_runtime_names_glommio() {
    let users = modules().into_iter().filter(|(_, code)| code.contains("glommio::"));
    assert_eq!(users.map(|(name, _)| name).collect::<Vec<_>>(), ["runtime"]);
}
