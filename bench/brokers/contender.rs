//! The servers that can be measured, each with the settings that suit it best.

use std::path::Path;

use crate::dialect::Dialect;
use crate::options::Programs;
use crate::stream::{CERTIFICATE_FILE, KEY_FILE};

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Ringpost,
    ZigMq,
    Redis,
    Nats,
    Beanstalkd,
    Zizq,
    GoMq,
}

/// A program and one way of running it. Paths among the flags are relative to the run's own empty folder.
#[derive(Clone, Copy)]
pub struct Contender {
    pub label: &'static str,
    pub program: Program,
    pub dialect: Dialect,
    pub flags: &'static str,
    pub has_tls: bool,
    /// Not so for a library, whose scenarios do all the work themselves.
    pub is_server: bool,
    /// It runs the binary that `--baseline` names.
    pub is_baseline: bool,
}

pub const RINGPOST: Contender = Contender::new("Ringpost", Program::Ringpost, "");
pub const RINGPOST_IN_MEMORY: Contender = RINGPOST.with("Ringpost, in memory", "--memory");
pub const ZIGMQ: Contender = Contender::new("ZigMQ", Program::ZigMq, "");
/// Queues that stay short run fastest in ZigMQ's smallest rings, which stay in the processor's cache.
pub const ZIGMQ_SHALLOW: Contender = ZIGMQ.with(ZIGMQ.label, "--capacity 2");
pub const REDIS: Contender = Contender::new("Redis", Program::Redis, "").speaking(Dialect::Redis);
pub const REDIS_SYNCING: Contender = REDIS.with("Redis, syncing", "--appendonly yes --appendfsync always");
pub const NATS: Contender = Contender::new("NATS", Program::Nats, "").speaking(Dialect::Nats);
pub const BEANSTALKD: Contender = Contender::new("beanstalkd, binlog", Program::Beanstalkd, "-b .");
pub const ZIZQ: Contender = Contender::new("Zizq", Program::Zizq, "");
pub const RINGPOST_LOCAL: Contender = Contender { is_server: false, ..RINGPOST };
pub const GOMQ: Contender = Contender { is_server: false, ..Contender::new("GoMQ", Program::GoMq, "") };

impl Contender {
    const fn new(label: &'static str, program: Program, flags: &'static str) -> Self {
        Self { label, program, dialect: Dialect::Line, flags, has_tls: false, is_server: true, is_baseline: false }
    }

    pub const fn with(self, label: &'static str, flags: &'static str) -> Self {
        Self { label, flags, ..self }
    }

    pub const fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    pub const fn speaking(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub const fn over_tls(self, label: &'static str) -> Self {
        Self { label, has_tls: true, ..self }
    }

    pub fn arguments(&self, port: u16, http_port: u16, cores: usize) -> Vec<String> {
        let common = match self.program {
            Program::Ringpost => format!("--host 127.0.0.1 --port {port} --http-port {http_port} --cores {cores}"),
            Program::ZigMq => format!("--port {port} --max-capacity 1000000"),
            // The space at the end makes an empty argument, which turns snapshots off.
            Program::Redis => format!("--bind 127.0.0.1 --port {port} --maxclients 15000 --save "),
            Program::Nats => format!("--addr 127.0.0.1 --port {port}"),
            Program::Beanstalkd => format!("-l 127.0.0.1 -p {port}"),
            Program::Zizq => format!("serve --host 127.0.0.1 --port {http_port} --admin-port {port}"),
            Program::GoMq => unreachable!("a library is never launched"),
        };
        let tls = match self.program {
            _ if !self.has_tls => String::new(),
            Program::Redis => format!(
                "--port 0 --tls-port {port} --tls-auth-clients no \
                 --tls-cert-file {CERTIFICATE_FILE} --tls-key-file {KEY_FILE}"
            ),
            _ => format!("--set tls.certificate={CERTIFICATE_FILE} --set tls.key={KEY_FILE}"),
        };
        common.split(' ').chain(tls.split_whitespace()).chain(self.flags.split_whitespace()).map(String::from).collect()
    }
}

impl Program {
    pub fn path(self, programs: &Programs) -> &Path {
        match self {
            Self::Ringpost => &programs.ringpost,
            Self::ZigMq => &programs.zigmq,
            Self::Redis => &programs.redis,
            Self::Nats => &programs.nats,
            Self::Beanstalkd => &programs.beanstalkd,
            Self::Zizq => &programs.zizq,
            Self::GoMq => &programs.gomq,
        }
    }
}
