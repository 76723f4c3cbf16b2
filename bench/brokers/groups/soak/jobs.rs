//! Bulk enqueues that span cores, and a worker that sometimes fails a job or vanishes. Every confirmed job must be
//! delivered, none again once it was acknowledged, and an unconfirmed bulk wholly or not at all.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::Deserialize;

use super::Traffic;
use crate::connection::Connection;
use crate::{job, wait};

const QUEUES: usize = 4;
/// One bit for each in a `u32`.
const BULK_JOBS: usize = 32;
const BACKLOG: usize = 2000;

pub struct Jobs {
    queues: [String; QUEUES],
    bulks: Vec<Bulk>,
}

#[derive(Default)]
struct Bulk {
    is_confirmed: bool,
    delivered: u32,
    acknowledged: u32,
}

#[derive(Deserialize)]
struct Delivery {
    id: String,
    /// The bulk's number, and the job's place in it.
    payload: (usize, usize),
}

impl Jobs {
    pub fn new(index: usize) -> Self {
        Self { queues: std::array::from_fn(|queue| format!("soak{index}.{queue}")), bulks: Vec::new() }
    }

    fn enqueue(&mut self, connection: &mut Connection) -> Result<()> {
        let number = self.bulks.len();
        let jobs =
            (0..BULK_JOBS).map(|place| job::encode(&self.queues[place % QUEUES], &format!("[{number},{place}]"), ""));
        let bulk = self.bulks.push_mut(Bulk::default());
        let reply = connection.call(&format!("enqueue {}", job::array(jobs)))?;
        ensure!(job::ids(reply.as_bytes()).count() == BULK_JOBS, "enqueue gave {reply}");
        bulk.is_confirmed = true;
        Ok(())
    }

    fn take(&mut self, connection: &mut Connection, count: usize) -> Result<Vec<Delivery>> {
        let reply = connection.call(&format!("take {} {count} 0", self.queues.join(",")))?;
        let deliveries: Vec<Delivery> =
            if reply == "-ERR empty" { Vec::new() } else { serde_json::from_str(&reply).context(reply)? };
        for Delivery { id, payload: (number, place) } in &deliveries {
            let bulk = self.bulks.get_mut(*number).context("a job that was never enqueued")?;
            ensure!(bulk.acknowledged & 1 << place == 0, "job {id} came again after it was acknowledged");
            bulk.delivered |= 1 << place;
        }
        Ok(deliveries)
    }

    fn acknowledge(&mut self, connection: &mut Connection, deliveries: &[Delivery]) -> Result<()> {
        if deliveries.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = deliveries.iter().map(|delivery| delivery.id.as_str()).collect();
        let reply = connection.call(&format!("ack {}", ids.join(" ")))?;
        ensure!(reply == format!("+OK {}", ids.len()), "acknowledging {} jobs gave {reply}", ids.len());
        for Delivery { payload: (number, place), .. } in deliveries {
            self.bulks[*number].acknowledged |= 1 << place;
        }
        Ok(())
    }

    fn count(&self, connection: &mut Connection) -> Result<usize> {
        let reply = connection.call(&format!("job count queue={}", self.queues.join(",")))?;
        reply.trim_matches(|character: char| !character.is_ascii_digit()).parse().context(reply)
    }
}

impl Traffic for Jobs {
    fn run(&mut self, port: u16, rng: &mut Rng) -> Result<()> {
        let mut connection = Connection::open(port)?;
        loop {
            if self.count(&mut connection)? < BACKLOG {
                self.enqueue(&mut connection)?;
                continue;
            }
            let deliveries = self.take(&mut connection, rng.usize(1..=100))?;
            match (rng.u8(..100), deliveries.split_first()) {
                (0, _) => connection = Connection::open(port)?,
                (1..10, Some((Delivery { id, .. }, others))) => {
                    let reply = connection.call(&format!(r#"fail {id} {{"message":"again","retry_at":0}}"#))?;
                    ensure!(reply.contains(id), "failing a job gave {reply}");
                    self.acknowledge(&mut connection, others)?;
                }
                _ => self.acknowledge(&mut connection, &deliveries)?,
            }
        }
    }

    fn note_power_cut(&mut self) {
        self.bulks.iter_mut().for_each(|bulk| bulk.acknowledged = 0);
    }

    fn finish(&mut self, connection: &mut Connection) -> Result<usize> {
        wait::until("no job is left", || {
            let deliveries = self.take(connection, 1000)?;
            self.acknowledge(connection, &deliveries)?;
            Ok(self.count(connection)? == 0)
        })?;
        for (number, Bulk { is_confirmed, delivered, .. }) in self.bulks.iter().enumerate() {
            ensure!(
                *delivered == u32::MAX || *delivered == 0 && !is_confirmed,
                "bulk {number} delivered only {delivered:032b}"
            );
        }
        Ok(self.bulks.iter().map(|bulk| bulk.delivered.count_ones() as usize).sum())
    }
}
