//! A disk that fills up: first with the server's own data, and then with someone else's.

use std::fs::{self, File};
use std::io::{self, ErrorKind};

use anyhow::{Result, ensure};

use super::LoopDisk;
use super::offer::Offer;
use crate::contender::RINGPOST;
use crate::dialect::Dialect;
use crate::load::producer;
use crate::load::{Load, worker};
use crate::options::Options;
use crate::report::Unit;
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::{DATA_FOLDER, Server};
use crate::{http, job, wait};

const DISK_MIB: usize = 256;
const JOBS: usize = 20_000;

pub fn scenario() -> Option<Scenario> {
    let measures =
        ["writes resuming on a full 256 MiB disk, once it is drained", "the same, once a stranger's file is gone"];
    let scenario = Scenario::new(measures.map(|name| Measure::new(name, Unit::Seconds))).on(&[RINGPOST], fill_twice);
    LoopDisk::is_possible().then(|| scenario.once())
}

fn fill_twice(server: &mut Server, _: &Options) -> Result<[Sample; 2]> {
    let _disk = LoopDisk::under(server, DISK_MIB as u64)?;
    server.launch()?;
    producer::fill(server, JOBS, 1024, "")?;
    let offer = Offer::make(server, DISK_MIB << 10, "-ERR disk full")?;
    ensure!(offer.accepted() > DISK_MIB << 8, "only {} KiB were accepted", offer.accepted());
    drain_through_restart(server, offer)?;
    let drained = await_writes(server)?;

    producer::fill(server, JOBS, 1024, "")?;
    let stranger = server.folder().join(DATA_FOLDER).join("stranger");
    let filling = io::copy(&mut io::repeat(1), &mut File::create(&stranger)?);
    ensure!(filling.is_err_and(|error| error.kind() == ErrorKind::StorageFull), "the disk did not fill");
    let offer = Offer::make(server, 50_000, "-ERR disk full")?;
    drain_through_restart(server, offer)?;
    fs::remove_file(stranger)?;
    let freed = await_writes(server)?;

    server.launch()?;
    ensure!(job::count(server, "")? == 0, "finished jobs came back");
    Ok([drained, freed])
}

fn drain_through_restart(server: &mut Server, offer: Offer) -> Result<()> {
    // Each core has room set aside of its own, and the job's record goes to whichever serves the connection.
    let mut late = 0;
    let refusal = loop {
        match http::call_json(server, "POST /jobs", &job::encode(&job::queue(server, 0), &job::payload(0, 500_000), ""))
        {
            Ok(_) => late += 1,
            Err(refusal) => break refusal.to_string(),
        }
    };
    ensure!(refusal.contains("503") && refusal.contains("disk full"), "a job was refused with {refusal}");
    check_topics(server)?;
    server.launch_on(server.cores + 1)?;
    check_topics(server)?;

    ensure!(job::count(server, "")? == JOBS + late, "jobs were lost, or stored in spite of a refusal");
    offer.drain(server)?;
    let mut load = Load::new()?;
    (0..producer::BULK_CONNECTIONS)
        .try_for_each(|index| worker::add_to(&mut load, server, &job::queue(server, index), 100))?;
    load.complete(server, JOBS + late).map(drop)
}

fn check_topics(server: &Server) -> Result<()> {
    let mut subscriber = server.connect()?;
    subscriber.exchange(&Dialect::Line.subscribe("news"))?;
    server.connect()?.exchange(&Dialect::Line.publish("news", "x", Some(1)))?;
    subscriber.exchange(&Dialect::Line.delivery("news", "news", "x"))
}

fn await_writes(server: &Server) -> Result<Sample> {
    let mut producer = server.connect()?;
    // The server may have one core more than its names are for.
    let resumed = wait::until("writes resume on every core", || {
        (0..20).try_fold(true, |so_far, queue| Ok(so_far && producer.call(&format!("send resumed{queue} x"))? == "+OK"))
    })?;
    Ok(Sample::of(resumed.as_secs_f64()))
}
