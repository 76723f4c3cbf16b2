//! What the subcommands show: tables or JSON on standard output; questions on standard error.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::json;

use super::Stop;

pub struct Output {
    pub is_json: bool,
    pub is_terminal: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, is_terminal: io::stdout().is_terminal(), stdout: BufWriter::new(io::stdout()) }
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.stdout, value)?;
        self.bytes(b"\n")
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.stdout, "{}", printable(text))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stdout.write_all(bytes)
    }

    /// The value for a script, or the text for a person.
    pub fn either(&mut self, value: &impl Serialize, text: &str) -> io::Result<()> {
        if self.is_json { self.json(value) } else { self.line(text) }
    }

    /// A message as JSON, beside the name of where it came from.
    pub fn json_message(&mut self, source: &str, name: &str, body: &[u8]) -> io::Result<()> {
        self.json(&match str::from_utf8(body) {
            Ok(text) => json!({ source: name, "body": text }),
            Err(_) => json!({ source: name, "body_base64": BASE64_STANDARD.encode(body) }),
        })
    }

    /// Each item as JSON, or as a row of a table.
    pub fn list<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.is_json {
            return items.iter().try_for_each(|item| self.json(item));
        }
        self.table([headings.map(String::from)].into_iter().chain(items.iter().map(cells)))
    }

    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
        let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
        let widths: [usize; N] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
        for row in &rows {
            let padded = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count());
            let start: String = row[..N - 1].iter().zip(widths).map(padded).collect();
            writeln!(self.stdout, "{}", (start + &row[N - 1]).trim_end())?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// Text that can neither start a line nor steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() { escaped.extend(character.escape_debug()) } else { escaped.push(character) }
    }
    escaped.into()
}

pub fn time(time: impl Into<Option<SystemTime>>) -> String {
    time.into().map_or_else(|| "-".into(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// Asks before doing `deed`, such as "delete 12 jobs". With no terminal to ask at, the answer is no.
pub fn confirm(deed: &str) -> Result<(), Stop> {
    if !io::stdin().is_terminal() {
        return Err(Stop::failed(format!("this would {deed}; add --yes to go ahead")));
    }
    eprint!("This will {}. Go ahead? [y/N] ", printable(deed));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        Ok(())
    } else {
        Err(Stop::failed("nothing was changed"))
    }
}
