//! A server with nothing to do, and one that is offered more than it may hold.

use std::thread::sleep;

use anyhow::{Result, ensure};

use super::MIB;
use super::offer::Offer;
use crate::contender::RINGPOST;
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;

pub fn scenarios() -> [Scenario; 2] {
    let idle = Measure::new("CPU when idle, with 100 connections", Unit::Percent).aiming([Goal::result(1.0)]);
    let peak = Measure::new("peak memory when 1 GiB is offered under a limit of 256 MiB", Unit::Bytes);
    [
        Scenario::new([idle]).on(&[RINGPOST], idle_cpu).once(),
        Scenario::new([peak]).on(&[RINGPOST.with(RINGPOST.label, "--max-memory 256MiB")], over_memory_limit).once(),
    ]
}

fn idle_cpu(server: &mut Server, options: &Options) -> Result<Sample> {
    let _connections = (0..100).map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
    let (before, period) = (server.cpu_time()?, options.pause(5));
    sleep(period);
    Ok(Sample::of(100.0 * (server.cpu_time()? - before).div_duration_f64(period)))
}

fn over_memory_limit(server: &mut Server, _: &Options) -> Result<Sample> {
    let offer = Offer::make(server, 1 << 20, "-ERR out of memory")?;
    ensure!((128 << 10..=256 << 10).contains(&offer.accepted()), "{} KiB were accepted", offer.accepted());
    let peak_before = server.peak_resident_bytes()?;
    server.launch()?;
    offer.drain(server)?;
    let peak = server.peak_resident_bytes()?.max(peak_before);
    ensure!(peak < 1.5 * 256.0 * MIB, "the server took {peak} bytes");
    Ok(Sample::of(peak))
}
