//! Every verb and route against every role, and against none.

use std::net::SocketAddr;

use crate::fixtures::{ROLES, patient, token, tunnel, with_certificates, with_tokens};
use crate::support::pki::Authority;
use crate::support::{Connection, encode_resp};

/// The roles that are let in, besides admin.
type Allowed = &'static [&'static str];
const ADMIN_ONLY: Allowed = &[];
const PRODUCE: Allowed = &["produce"];
const CONSUME: Allowed = &["consume"];
const MONITOR: Allowed = &["monitor"];
const ANY_ROLE: Allowed = &["produce", "consume", "monitor"];
const ANYONE: Allowed = &["produce", "consume", "monitor", "none"];

const ID: &str = "03hj4i8t0f8qoaajx7homgdx9";

const COMMANDS: &[(Allowed, &[&str])] = &[
    (ANYONE, &["quit", "auth wrong"]),
    (ANY_ROLE, &["ping", "help", "strict", "len q", "nonsense"]),
    (&["produce", "consume"], &["mq q", "qcreate q"]),
    (PRODUCE, &["send q x", "push q x", "pub t x", "enqueue {}"]),
    (PRODUCE, &["cron put g {}", "cron add-entry g {}", "cron put-entry g e {}"]),
    (&["produce", "monitor"], &["cron get g", "cron get-entry g e"]),
    (CONSUME, &["recv q", "pop q", "poll q 1", "peek q", "bind q t*", "unbind q t*"]),
    (CONSUME, &["sub t", "unsub", "psub t*", "punsub", "rsub t", "runsub", "subs"]),
    (CONSUME, &["take q 1 0", "ack ID", "fail ID why", "extend ID"]),
    (MONITOR, &["info", "queues", "topics", "bindings", "cron list", "job queues", "job stats"]),
    (&["consume", "monitor"], &["job get ID:7"]),
    (MONITOR, &["job get ID", "job list", "job count", "job errors ID", "job error ID 1"]),
    (ADMIN_ONLY, &["del q", "backup", "job pause q", "job resume q", "job retry ID", "job retry-all *"]),
    (ADMIN_ONLY, &["job patch ID {}", "job patch-all * {}", "job delete ID", "job delete-all *"]),
    (ADMIN_ONLY, &["cron delete-all", "cron patch g {}", "cron delete g"]),
    (ADMIN_ONLY, &["cron patch-entry g e {}", "cron delete-entry g e"]),
];

const REDIS_COMMANDS: &[(Allowed, &[&str])] = &[
    (ANY_ROLE, &["hello 2", "client setname x", "select 0", "echo x", "time", "command count"]),
    (ANY_ROLE, &["multi", "exec", "discard", "pubsub numsub t", "pubsub numpat"]),
    (ANYONE, &["reset"]),
    (MONITOR, &["pubsub channels"]),
    (ADMIN_ONLY, &["qdelete q"]),
    (PRODUCE, &["publish t x"]),
    (CONSUME, &["subscribe t", "unsubscribe", "psubscribe t*", "punsubscribe"]),
];

const ROUTES: &[(Allowed, &[&str])] = &[
    (ANYONE, &["GET /health", "GET /"]),
    (&["consume", "monitor"], &["GET /jobs/ID/leases/7"]),
    (ANY_ROLE, &["GET /version", "GET /nonsense"]),
    (PRODUCE, &["POST /jobs", "POST /jobs/bulk"]),
    (PRODUCE, &["PUT /crons/g", "POST /crons/g/entries", "PUT /crons/g/entries/e"]),
    (&["produce", "monitor"], &["GET /crons/g", "GET /crons/g/entries/e"]),
    (CONSUME, &["GET /jobs/take", "POST /jobs/success"]),
    (CONSUME, &["POST /jobs/ID/success", "POST /jobs/ID/failure", "POST /jobs/ID/extend"]),
    (MONITOR, &["GET /metrics", "GET /overview", "GET /queues", "GET /queues/stats", "GET /crons"]),
    (MONITOR, &["GET /overview/queues", "GET /overview/topics"]),
    (MONITOR, &["GET /jobs", "HEAD /jobs", "GET /jobs/count", "GET /jobs/ID"]),
    (MONITOR, &["GET /jobs/ID/errors", "GET /jobs/ID/errors/1"]),
    (ADMIN_ONLY, &["PATCH /jobs", "PATCH /jobs/ID", "DELETE /jobs", "DELETE /jobs/ID", "POST /reset"]),
    (ADMIN_ONLY, &["POST /jobs/retry", "POST /jobs/ID/retry", "POST /queues/q/pause", "POST /queues/q/resume"]),
    (ADMIN_ONLY, &["DELETE /crons", "PATCH /crons/g", "DELETE /crons/g"]),
    (ADMIN_ONLY, &["PATCH /crons/g/entries/e", "DELETE /crons/g/entries/e"]),
];

#[derive(Debug, PartialEq)]
enum Verdict {
    LetIn,
    Unauthenticated,
    LacksRole,
}

/// One caller's way to both ports.
struct Caller {
    role: &'static str,
    text: SocketAddr,
    http: SocketAddr,
    token: Option<String>,
    /// How many requests of each row are tried.
    per_row: usize,
}

impl Caller {
    fn tries_everything(&self) {
        self.tries(COMMANDS, |command| self.command(format!("{command}\r\n").as_bytes(), "-ERR "));
        for table in [COMMANDS, REDIS_COMMANDS] {
            self.tries(table, |command| self.command(&encode_resp(command.split(' ')), "-"));
        }
        self.tries(ROUTES, |route| self.route(route));
    }

    fn tries(&self, table: &[(Allowed, &[&str])], attempt: impl Fn(&str) -> Verdict) {
        for (allowed, requests) in table {
            let expected = match self.role {
                role if role == "admin" || allowed.contains(&role) => Verdict::LetIn,
                "none" => Verdict::Unauthenticated,
                _ => Verdict::LacksRole,
            };
            for request in requests.iter().take(self.per_row) {
                assert_eq!(attempt(&request.replace("ID", ID)), expected, "{request} as {}", self.role);
            }
        }
    }

    fn command(&self, request: &[u8], error_prefix: &str) -> Verdict {
        let mut client = Connection::tcp(self.text);
        if let Some(token) = &self.token {
            assert_eq!(client.ask(format!("auth {token}")), "+OK");
        }
        client.write(request);
        match client.line().strip_prefix(error_prefix).and_then(|error| error.split(' ').next()) {
            Some("NOAUTH") => Verdict::Unauthenticated,
            Some("NOPERM") => Verdict::LacksRole,
            _ => Verdict::LetIn,
        }
    }

    /// Reads only the status line, since a take stream never ends.
    fn route(&self, route: &str) -> Verdict {
        let bearer = self.token.iter().map(|token| format!("Authorization: Bearer {token}\r\n")).collect::<String>();
        let mut client = Connection::tcp(self.http);
        client.write(format!("{route} HTTP/1.1\r\nHost: localhost\r\n{bearer}\r\n"));
        match client.line().split(' ').nth(1).unwrap() {
            "401" => Verdict::Unauthenticated,
            "403" => Verdict::LacksRole,
            _ => Verdict::LetIn,
        }
    }
}

#[test]
fn a_token_opens_what_its_role_covers_and_no_more() {
    let server = with_tokens(patient().set("http.allow_reset", true)).start();
    for role in ROLES.into_iter().chain(["none"]) {
        let token = (role != "none").then(|| token(role));
        Caller { role, text: server.addr(), http: server.http_addr(), token, per_row: usize::MAX }.tries_everything();
    }
}

#[test]
fn a_certificate_opens_what_its_role_covers_and_one_without_a_role_opens_nothing() {
    let authority = Authority::new("ca");
    let server = with_certificates(patient().set("http.allow_reset", true), &authority).start();
    for role in ROLES.into_iter().chain(["none"]) {
        let identity = authority.client(role);
        let [text, http] = [server.addr(), server.http_addr()].map(|addr| tunnel(addr, &authority, Some(&identity)));
        // Each attempt is a handshake, and the rules are the same whatever proves the role.
        Caller { role, text, http, token: None, per_row: 1 }.tries_everything();
    }
}

#[test]
fn the_table_has_every_verb_that_help_lists() {
    let server = patient().start();
    let tried: Vec<_> = COMMANDS.iter().chain(REDIS_COMMANDS).flat_map(|(_, commands)| *commands).collect();
    let help = server.connect().list("help");
    assert!(help.len() > 30, "{help:?}");
    for verb in help.iter().map(|line| line.split(' ').next()) {
        assert!(tried.iter().any(|command| command.split(' ').next() == verb), "{verb:?} is not tried");
    }
}
