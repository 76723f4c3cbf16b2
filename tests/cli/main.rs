//! The subcommands that talk to a server, run as a shell would run them.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod files;
mod jobs;
mod messages;
mod supervision;
mod work;

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Finished, Server, ringpost, wait_for};

/// The binary, pointed at a server. Arguments are split at spaces, but for those that are given one by one.
trait Shell {
    fn command(&self, words: &str) -> Command;

    fn run(&self, words: &str) -> Finished {
        self.command(words).output().unwrap().into()
    }

    fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Finished {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        self.command(words).stdin(file).output().unwrap().into()
    }

    #[track_caller]
    fn text(&self, words: &str) -> String {
        self.run(words).succeeded().stdout.trim_end().to_owned()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Vec<Value> {
        self.text(&format!("{words} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Shell for Server {
    fn command(&self, words: &str) -> Command {
        let mut command = ringpost();
        command.args(words.split(' ')).env("RINGPOST_SERVER", self.addr().to_string()).current_dir(self.setup().dir());
        command
    }
}

#[track_caller]
fn assert_exit(finished: Finished, code: i32, text: &str) {
    assert_eq!(finished.status.code(), Some(code), "{finished:#?}");
    finished.saying(text);
}

/// A command that goes on running. It is killed if the test does not see it out.
struct Background(Child);

impl Background {
    fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn stdout_line(&mut self) -> String {
        line_of(self.0.stdout.as_mut().unwrap())
    }

    fn wait_to_say(&mut self, text: &str) {
        while !line_of(self.0.stderr.as_mut().unwrap()).contains(text) {}
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the command ends", || self.0.try_wait().unwrap()).code()
    }
}

fn line_of(stream: impl Read) -> String {
    BufReader::with_capacity(1, stream).lines().next().expect("the command ended early").unwrap()
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn completions_name_the_subcommands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        Finished::from(ringpost().args(["completions", shell]).output().unwrap()).succeeded().saying("dead-on");
    }
}

#[test]
fn a_malformed_address_is_a_usage_error() {
    let run = |flags: &[&str]| Finished::from(ringpost().arg("queues").args(flags).output().unwrap());
    for address in
        ["", "localhost", "localhost:", ":21999", "localhost:port", "localhost:99999", "http://localhost:21999"]
    {
        assert_exit(run(&["--server", address]), 2, "HOST:PORT");
    }
    assert_exit(run(&["--server", "./absent.sock", "--ca", "ca.pem"]), 2, "no TLS");
    assert_exit(run(&["--server", "./absent.sock"]), 4, "cannot connect");
}

#[test]
fn the_commands_in_the_manual_run() {
    let server = Server::start();
    let blocks = include_str!("../../docs/command-line.md").split("```sh\n").skip(1);
    let script: String = blocks.filter_map(|block| block.split("```").next()).collect();
    // In place of the page's pause, which a loaded machine would outlast.
    let script = script.replace("sleep 1\n", "until ringpost pub orders.x y | grep -q ': 1'; do sleep 0.02; done\n");
    std::fs::write(server.setup().dir().join("Cargo.toml"), "a\r\nfile").unwrap();

    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("ringpost() {{ \"$0\" \"$@\"; }}\n{script}")).arg(env!("CARGO_BIN_EXE_ringpost"));
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("RINGPOST_SERVER", server.addr().to_string());
    let finished = Finished::from(shell.current_dir(server.setup().dir()).output().unwrap()).succeeded();

    finished.saying("\none\ntwo\n").saying("retried 2 jobs\ndeleted 2 jobs\n").saying("deleted nightly");
    assert_eq!(std::fs::read(server.setup().dir().join("copy.toml")).unwrap(), b"a\r\nfile");
}
