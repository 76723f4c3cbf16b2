//! The server's log: one line for each event on standard error, with its fields as `key=value`.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

use crate::config::LogLevel;

/// The process's log, whose level can change.
pub(super) struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    pub(super) fn start(level: LogLevel) -> Self {
        let (filter, handle) = reload::Layer::new(filter(level));
        Registry::default().with(filter).with(Lines { to_journal: stderr_is_journal() }).init();
        Self(handle)
    }

    pub(super) fn set_level(&self, level: LogLevel) {
        self.0.reload(filter(level)).expect("the subscriber lives as long as the process");
    }
}

/// Prints why a command failed, marked so that `journalctl -p err` finds it.
pub(super) fn report_failure(error: &dyn fmt::Display) {
    let priority = if stderr_is_journal() { format!("<{}>", syslog_priority(Level::ERROR)) } else { String::new() };
    _ = writeln!(io::stderr(), "{priority}ringpost: {error}");
}

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries stay quiet at any level: HTTP/2 would trace whole headers, tokens included.
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(Level::ERROR)
}

/// The variable alone proves nothing, as a child whose output goes elsewhere inherits it.
fn stderr_is_journal() -> bool {
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else { return false };
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stream == format!("{}:{}", stderr.st_dev, stderr.st_ino))
}

struct Lines {
    /// The journal stamps the time itself, and takes the level as a syslog prefix.
    to_journal: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = Line::default();
        event.record(&mut line);
        let level = *event.metadata().level();
        let start = if self.to_journal {
            format!("<{}>", syslog_priority(level))
        } else {
            format!("{} {level:5} ", humantime::format_rfc3339_millis(SystemTime::now()))
        };
        // A log that cannot be written is no reason to stop serving.
        _ = io::stderr().write_all(format!("{start}{}{}\n", line.message, line.fields).as_bytes());
    }
}

fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    }
}

/// An event as text in which no value can start a line, forge a field or move a terminal's cursor.
#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "message" {
            for character in value.chars() {
                match character {
                    '"' | '\'' | '\\' => self.message.push(character),
                    _ => self.message.extend(character.escape_debug()),
                }
            }
        } else if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"=\\".contains(&byte)) {
            _ = write!(self.fields, " {field}={value}");
        } else {
            _ = write!(self.fields, " {field}={value:?}");
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct Capture(mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event, _: Context<S>) {
            let mut line = Line::default();
            event.record(&mut line);
            self.0.send(line.message + &line.fields).unwrap();
        }
    }

    #[test]
    fn a_name_cannot_forge_a_line_or_a_field() {
        let (sender, lines) = mpsc::channel();
        let name = "é\r\n<3>\u{1b}[2J\u{2028}\" admin=true";
        tracing::subscriber::with_default(Registry::default().with(Capture(sender)), || {
            tracing::warn!(queue = name, shown = %name, plain = "mail", count = 3, "cut off {name}");
        });
        let quoted = r#""é\r\n<3>\u{1b}[2J\u{2028}\" admin=true""#;
        let message = r#"cut off é\r\n<3>\u{1b}[2J\u{2028}" admin=true"#;
        assert_eq!(lines.recv().unwrap(), format!("{message} queue={quoted} shown={quoted} plain=mail count=3"));
    }
}
