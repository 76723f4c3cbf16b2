//! `enqueue` and `ack`, whose groups stay in flight while they wait for an fsync.

use super::arguments::{self, Decoded, Enqueue, decode_group};
use super::in_flight::InFlightGroups;
use super::replies::Replies;
use crate::api::{self, Recent};
use crate::job::{Acted, Enqueued, Held, JobError};
use crate::job_ops::{EnqueueOrder, Jobs, check_job};
use crate::net::reader::RequestReader;
use crate::protocol::{Reply, Verb};

pub async fn run_enqueues(
    jobs: &Jobs,
    reader: &mut RequestReader<'_>,
    in_flight: &mut InFlightGroups<'_>,
    order: &mut EnqueueOrder,
) {
    let (mut job_lists, mut recent, input_bytes) = (Vec::new(), Recent::default(), reader.input.unread().len());
    let requests = decode_group(reader, Verb::Enqueue, usize::MAX, |words| arguments::enqueue(words, &mut recent));
    let mut submit_jobs = |Enqueue { jobs: new_jobs, is_array }| {
        // Checked as a bulk, a single job's error would name `jobs[0]`.
        new_jobs.first().filter(|_| !is_array).map_or(Ok(()), |job| check_job(jobs.context.get_config(), job))?;
        job_lists.push(new_jobs);
        Ok(is_array)
    };
    let requests = requests.into_iter().map(|(dialect, it)| (dialect, it.and_then(&mut submit_jobs))).collect();
    if jobs.context.syncs_enqueues() {
        let results = in_flight.release_during(jobs.enqueuer.start_requests(job_lists, order)).await;
        let request_bytes = input_bytes - reader.input.unread().len();
        in_flight.push_group(reader, request_bytes, async { encode_enqueue_replies(requests, results.await) });
    } else {
        let results = in_flight.release_during(jobs.enqueuer.enqueue_requests(job_lists)).await;
        in_flight.push_replies(reader, encode_enqueue_replies(requests, results));
    }
}

/// Each of `requests` says whether it was an array. `results` has an item for each that is `Ok`.
fn encode_enqueue_replies(requests: Vec<Decoded<bool>>, results: Vec<Result<Vec<Enqueued>, JobError>>) -> Replies {
    let (mut replies, mut results) = (Replies::default(), results.into_iter());
    for (dialect, is_array) in requests {
        match is_array.and_then(|is_array| Ok((is_array, results.next().expect("each request has a result")?))) {
            Ok((true, enqueued)) => replies.add_json(dialect, api::array(&enqueued)),
            Ok((false, enqueued)) => replies.add_json(dialect, &enqueued[0]),
            Err(error) => replies.add_error(dialect, &error),
        }
    }
    replies
}

pub async fn run_acks(jobs: &Jobs, reader: &mut RequestReader<'_>, in_flight: &mut InFlightGroups<'_>) {
    let input_bytes = reader.input.unread().len();
    let requests = decode_group(reader, Verb::Ack, usize::MAX, arguments::ack);
    let held = requests.iter().flat_map(|(_, held)| held.iter().flatten().copied()).collect();
    let results = in_flight.release_during(jobs.actions.start_acks(held)).await;
    let replies = async move { encode_ack_replies(&requests, &results.await) };
    if jobs.context.syncs_reports() {
        let request_bytes = input_bytes - reader.input.unread().len();
        in_flight.push_group(reader, request_bytes, replies);
    } else {
        let replies = in_flight.release_during(replies).await;
        in_flight.push_replies(reader, replies);
    }
}

fn encode_ack_replies(requests: &[Decoded<Vec<Held>>], mut results: &[Acted]) -> Replies {
    let mut replies = Replies::default();
    for (dialect, held) in requests {
        let count_completed = |held: &Vec<Held>| {
            let own_results = results.split_off(..held.len()).expect("each job has a result");
            own_results.iter().try_fold(0, |count, result| match result {
                Acted::Refused(error) => Err(&**error),
                result => Ok(count + u64::from(matches!(result, Acted::Done))),
            })
        };
        match held.as_ref().and_then(count_completed) {
            Ok(count) => replies.add_plain(*dialect, Reply::Done(count)),
            Err(error) => replies.add_error(*dialect, error),
        }
    }
    replies
}
