//! Backups to clients that read slowly, or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::MIB;
use crate::connection::Connection;
use crate::contender::RINGPOST;
use crate::groups::queues::{PIPELINED, Stock};
use crate::groups::storage::{BACKUP_FILE, checkpoint};
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::{probe, producer};
use crate::options::Options;
use crate::report::Unit;
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::{DATA_FOLDER, Server};
use crate::wait;

const READ_BYTES_PER_SECOND: f64 = 50.0 * MIB;

pub fn slow_reader() -> Scenario {
    let restore = Measure::new("restoring 500 MiB, backed up under load to a slow reader", Unit::Seconds);
    Scenario::new([restore]).on(&[RINGPOST], back_up_and_restore).once()
}

pub fn deaf_reader() -> Scenario {
    let timeout = Measure::new("giving up on a backup that is not read", Unit::Seconds);
    Scenario::new([timeout]).on(&[RINGPOST], abandon).once()
}

fn back_up_and_restore(server: &mut Server, options: &Options) -> Result<Sample> {
    // Even a quick run must leave enough garbage to start a checkpoint.
    let stock = Stock { queues: 2, messages: options.scaled(500_000).max(150_000), body_bytes: 1024 };
    let jobs = options.scaled(100_000);
    stock.fill(server)?;
    producer::fill(server, jobs, SMALL_PAYLOAD, "")?;
    let (archive, traffic) = (server.folder().join(BACKUP_FILE), || PIPELINED[1].1.rate(server, options).map(drop));
    let back_up = || {
        let (mut reader, size) = begin(server)?;
        // So a checkpoint removes the files that are being read.
        stock.drain(server)?;
        read_slowly(&mut reader, size, File::create(&archive)?).map(|()| size)
    };
    let size = probe::alongside(back_up, traffic)?;
    ensure!(server.disk_bytes()? < size as f64, "no checkpoint came during the backup");

    server.stop(Signal::TERM)?;
    fs::remove_dir_all(server.folder().join(DATA_FOLDER))?;
    let restore = wait::seconds_for(|| server.run_tool(&["restore", BACKUP_FILE]))?;
    server.launch_on(server.cores + 1)?;
    stock.check_full(server)?;
    stock.drain(server)?;
    ensure!(job::count(server, "status=ready")? == jobs, "jobs are missing");

    File::options().write(true).open(archive)?.set_len(size as u64 - 1)?;
    let refusal =
        server.run_tool(&["restore", BACKUP_FILE, "--data-dir", "cut"]).err().context("a cut archive was restored")?;
    ensure!(refusal.to_string().contains("cut short"), refusal);
    Ok(Sample::of(restore))
}

/// Gives the connection, and the length of the archive that follows on it.
fn begin(server: &Server) -> Result<(Connection, usize)> {
    let mut reader = server.connect()?;
    reader.send(b"backup\r\n")?;
    let header = reader.line()?;
    let size = header.strip_prefix('$').and_then(|size| size.parse().ok()).context(header)?;
    Ok((reader, size))
}

fn read_slowly(reader: &mut Connection, size: usize, mut file: File) -> Result<()> {
    let (started, mut read) = (Instant::now(), 0);
    reader.read_until(|received| {
        let piece = received.split_off(..received.len().min(size - read)).expect("it is no longer than the whole");
        file.write_all(piece)?;
        read += piece.len();
        sleep(Duration::from_secs_f64(read as f64 / READ_BYTES_PER_SECOND).saturating_sub(started.elapsed()));
        Ok(read == size)
    })
}

fn abandon(server: &mut Server, _: &Options) -> Result<Sample> {
    Stock { queues: 2, messages: 50_000, body_bytes: 1024 }.fill(server)?;
    let descriptors = server.descriptors()?;
    let _readers = [begin(server)?, begin(server)?];
    ensure!(checkpoint(server).is_err(), "a third backup was allowed");
    let timeout = wait::until("the files are let go", || {
        sleep(Duration::from_millis(100));
        Ok(server.descriptors()? <= descriptors)
    })?;
    checkpoint(server)?;
    Ok(Sample::of(timeout.as_secs_f64()))
}
