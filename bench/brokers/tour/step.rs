//! The lines of `tours.txt`, whose head says how to read them.

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::dialect::excerpt;

const TOURS: &str = include_str!("tours.txt");
const UNTIMED: &str = "-";
const CRON_ENTRY: &str = r#"{"name":"e$n","expression":"0 0 1 1 *","job":{"queue":"j","type":"t","payload":"$body"}}"#;

pub struct Step {
    /// The row of the report that it is timed for, if any.
    pub row: Option<&'static str>,
    speakers: &'static str,
    pub request: &'static str,
    reply: &'static str,
}

/// What the placeholders stand for during one lap.
pub struct Lap<'a> {
    pub number: usize,
    pub body: &'a str,
    pub id: String,
}

pub fn steps(tour: &str) -> impl Iterator<Item = Step> + use<> {
    let (_, rest) = TOURS.split_once(&format!("\n[{tour}]\n")).expect("the tour is in the file");
    rest.lines().take_while(|line| !line.is_empty()).scan(UNTIMED, |row, line| {
        let fields: Vec<_> = line.split(" |").map(str::trim).collect();
        let [name, speakers, request, reply] = fields[..] else { panic!("not four fields: {line}") };
        if !name.is_empty() {
            *row = name;
        }
        Some(Step { row: Some(*row).filter(|&row| row != UNTIMED), speakers, request, reply })
    })
}

impl Step {
    pub fn is_for(&self, speaker: &str) -> bool {
        self.speakers.split(' ').any(|listed| listed == speaker)
    }

    pub fn carries_body(&self) -> bool {
        self.request.contains("$body") || self.reply.contains("$body")
    }
}

impl Lap<'_> {
    pub fn fill_in(&self, template: &str) -> String {
        let text = template.replace("$entry", CRON_ENTRY).replace('⏎', "\r\n").replace("$id", &self.id);
        let text = text.replace("$size", &self.body.len().to_string()).replace("$n", &self.number.to_string());
        text.replace("$body", self.body)
    }

    /// Fails unless this is the reply that the step must get, and notes any new id in it.
    pub fn check(&mut self, step: &Step, reply: &[u8]) -> Result<()> {
        let problem = || format!("`{}` must get `{}`, not `{}`", step.request, step.reply, excerpt(reply));
        if let Some((before, _)) = step.reply.split_once("$new") {
            let rest = reply.strip_prefix(before.as_bytes()).with_context(problem)?;
            self.id =
                rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).map(|&byte| char::from(byte)).collect();
        }
        ensure!(matches(&self.fill_in(&step.reply.replace("$new", "$id")), reply), problem());
        Ok(())
    }
}

fn matches(pattern: &str, text: &[u8]) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern.as_bytes() == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = text.strip_prefix(first.as_bytes()).and_then(|rest| rest.strip_suffix(last.as_bytes()));
    let finds_all = |inner| {
        middle
            .split('*')
            .try_fold(inner, |rest: &[u8], part| Some(&rest[memmem::find(rest, part.as_bytes())? + part.len()..]))
    };
    inner.and_then(finds_all).is_some()
}

/// A request's arguments. JSON, which may hold spaces, is the last.
pub fn arguments(request: &str) -> Vec<String> {
    let (words, json) = request.find(" {").map_or((request, None), |at| (&request[..at], Some(&request[at + 1..])));
    words.split(' ').map(|word| word.replace('␣', " ")).chain(json.map(String::from)).collect()
}
