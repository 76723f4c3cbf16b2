//! A disk on which every sync takes two seconds, made by having strace hold up the server's calls.

use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::MIB;
use crate::contender::RINGPOST;
use crate::groups::queues::Stock;
use crate::groups::storage::checkpoint;
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::{probe, producer};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::{http, wait};

const SYNC: Duration = Duration::from_secs(2);
/// With `-D` the server keeps its process.
const STRACE: &str = "strace -D -f --seccomp-bpf -qq -o /dev/null -e trace=fsync,fdatasync";

pub fn scenario() -> Option<Scenario> {
    let measures = [
        Measure::new("a checkpoint while every sync takes 2 s", Unit::Seconds),
        Measure::new("the slowest take meanwhile", Unit::Seconds).aiming([Goal::result(0.05)]),
        Measure::new("peak memory meanwhile, under a flood of enqueues", Unit::Bytes),
    ];
    which::which("strace").ok().map(|_| Scenario::new(measures).on(&[RINGPOST], checkpoint_slowly).once())
}

fn checkpoint_slowly(server: &mut Server, _: &Options) -> Result<[Sample; 3]> {
    let stock = Stock { queues: 2, messages: 4000, body_bytes: 1024 };
    stock.fill(server)?;
    producer::fill(server, 2000, SMALL_PAYLOAD, "")?;
    launch_slowly(server)?;

    let (mut worker, queue, mut slowest_job) = (server.connect()?, job::queue(server, 0), 0.0_f64);
    let work = || {
        std::thread::sleep(SYNC / 4);
        let start = Instant::now();
        let taken = worker.call(&format!("take {queue}"))?;
        let take_duration = start.elapsed();
        slowest_job = slowest_job.max(take_duration.as_secs_f64());
        ensure!(take_duration < SYNC / 2, "a take waited for a sync");
        let id = str::from_utf8(job::ids(taken.as_bytes()).next().context("no job came")?)?;
        ensure!(worker.call(&format!("ack {id}"))? == "+OK 1", "an acknowledgement was refused");
        ensure!(start.elapsed() - take_duration >= SYNC, "an acknowledgement did not wait for its sync");
        Ok(())
    };
    let enqueue = || {
        let seconds =
            wait::seconds_for(|| http::call_json(server, "POST /jobs", &job::encode("one", "0", "")).map(drop))?;
        ensure!(seconds >= SYNC.as_secs_f64(), "an enqueue did not wait for its sync");
        Ok(())
    };
    let timed = || wait::seconds_for(|| checkpoint(server)).map(Sample::of);
    let flood = flood(server)?;
    let checkpoint = probe::alongside(|| probe::alongside(|| probe::alongside(timed, work), enqueue), flood)?;

    let peak = server.peak_resident_bytes()?;
    ensure!(peak < 128.0 * MIB, "the server took {peak} bytes");
    server.wrapper.clear();
    server.launch()?;
    stock.drain(server)?;
    Ok([checkpoint, Sample::of(slowest_job), Sample::of(peak)])
}

/// The start is slow too, so systemd must be asked for more time again and again.
fn launch_slowly(server: &mut Server) -> Result<()> {
    let path = server.folder().join("notify");
    let systemd = UnixDatagram::bind(&path)?;
    systemd.set_read_timeout(Some(wait::LIMIT))?;
    let delay = format!("--inject=fsync,fdatasync:delay_enter={}", SYNC.as_micros());
    server.wrapper = STRACE.split(' ').map(String::from).collect();
    server.wrapper.extend([delay, format!("--env=NOTIFY_SOCKET={}", path.display())]);
    server.launch()?;

    let (mut message, mut extensions) = ([0; 256], 0);
    while !message.starts_with(b"READY=1") {
        let length = systemd.recv(&mut message)?;
        extensions += str::from_utf8(&message[..length])?.matches("EXTEND_TIMEOUT_USEC").count();
    }
    ensure!(extensions > 1, "the start's timeout was extended {extensions} times");
    Ok(())
}

/// Each call writes whatever the server will take of an endless pipeline of enqueues.
fn flood(server: &Server) -> Result<impl FnMut() -> Result<()> + Send + use<>> {
    let mut stream = server.connect()?.into_stream();
    stream.socket().set_write_timeout(Some(SYNC / 20))?;
    let requests = format!("enqueue {}\r\n", job::encode("flood", &job::payload(0, 1024), "")).repeat(64);
    let mut written = 0;
    Ok(move || {
        match stream.write(&requests.as_bytes()[written % requests.len()..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => written += outcome?,
        }
        Ok(())
    })
}
