//! Unique jobs, folding and cron. Zizq sells these, so there is no peer to run beside them.

use std::iter::repeat;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::jobs::bulk_rate;
use crate::contender::RINGPOST;
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::producer::{self, BULK_CONNECTIONS, BULK_JOBS, Enqueue};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::{http, wait};

const FOLDED_INTO_ONE: usize = 100;
const CRON_ENTRIES: usize = 10_000;

pub fn group() -> Group {
    let unique = Scenario::new([Measure::rate("bulk enqueue with unique keys").aiming([Goal::times(0.5)])])
        .on(&[RINGPOST], unique_keys)
        .on(&[RINGPOST.labelled("Ringpost, no keys")], |server, options| bulk_rate(server, options, SMALL_PAYLOAD));
    let folds = Measure::rate("folding in bulk, 100 into a job").aiming([Goal::result(50_000.0)]);
    let ticks = Measure::new("the last of 10,000 cron entries due at once", Unit::Seconds).aiming([Goal::result(1.0)]);
    let scenarios =
        [unique, Scenario::new([folds]).on(&[RINGPOST], folding), Scenario::new([ticks]).on(&[RINGPOST], cron)];
    Group::new("job-features", "Unique jobs, folding and cron", scenarios)
}

/// Keys have the length that the official clients give them. Each request writes its own number into a template.
fn unique_keys(server: &mut Server, options: &Options) -> Result<Sample> {
    const BLANK: &str = "################";
    let series = (0..BULK_CONNECTIONS).map(|connection| {
        let queue = job::queue(server, connection);
        let template = Enqueue::bulk(server, |number| {
            let key = format!(r#","unique_key":"email:{BLANK}{connection:024x}{number:024x}""#);
            job::encode(&queue, &job::payload(number, SMALL_PAYLOAD), &key)
        });
        let blanks: Vec<_> = memmem::find_iter(&template.request, BLANK).collect();
        (0_u64..).map(move |request_number| {
            let (mut request, digits) = (template.request.to_vec(), format!("{request_number:016x}"));
            blanks.iter().for_each(|&blank| request[blank..][..BLANK.len()].copy_from_slice(digits.as_bytes()));
            Enqueue { request: request.into(), ..template }
        })
    });
    producer::load(server, series)?.steady_rate(server, options.duration())
}

/// The programs are the ones that the official clients generate for appending to a list.
fn folding(server: &mut Server, options: &Options) -> Result<Sample> {
    let series = (0..BULK_CONNECTIONS).map(|connection| {
        let queue = job::queue(server, connection);
        let when = format!("(($existing | .users) + ($new | .users)) | length <= {FOLDED_INTO_ONE}");
        let batch =
            format!(r#","batch":{{"key":"{queue}","when":"{when}","fold":"$existing | .users += ($new | .users)"}}"#);
        let enqueue =
            Enqueue::bulk(server, |number| job::encode(&queue, &format!(r#"{{"users":[{number}]}}"#), &batch));
        repeat(Enqueue { proof: ("\"folded\":true", BULK_JOBS - BULK_JOBS / FOLDED_INTO_ONE), ..enqueue })
    });
    producer::load(server, series)?.steady_rate(server, options.duration())
}

fn cron(server: &mut Server, _: &Options) -> Result<Sample> {
    let tick = Duration::from_secs(job::wall_clock().as_secs() + 3);
    let entries = job::array((0..CRON_ENTRIES).map(|number| {
        let job = job::encode(&job::queue(server, number % 4), &job::payload(number, SMALL_PAYLOAD), "");
        format!(r#"{{"name":"entry{number}","expression":"{} * * * * *","job":{job}}}"#, tick.as_secs() % 60)
    }));
    http::call_json(server, "PUT /crons/bench", &format!(r#"{{"entries":{entries}}}"#))?;
    ensure!(job::wall_clock() < tick, "registering the entries took until after their tick");
    sleep(tick.saturating_sub(job::wall_clock()));
    wait::until("every entry has fired once", || Ok(job::count(server, "")? == CRON_ENTRIES))?;
    Ok(Sample::of((job::wall_clock() - tick).as_secs_f64()))
}
