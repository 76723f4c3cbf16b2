//! Enqueues with unique keys or batch keys.
//!
//! The keys' hashes are reserved in one global order, so concurrent enqueues cannot deadlock, and stay reserved until
//! the outcome is applied. The claims found there only say which jobs to check: each job's owner says what it holds now.

use std::ops::Range;

use futures_util::future::join_all;
use hashbrown::{HashMap, HashSet};

use super::ItemError;
use super::write::{Write, end_folds};
use crate::job::payload::Payload;
use crate::job::{
    Acted, Action, Batch, CLAIM_PAGE_SIZE, Claim, Enqueued, Job, JobError, JobId, JobView, Key, KeyHash, Options,
    Outcome, SLICE, Status, Target, UniqueScope,
};
use crate::job_ops::JobContext;
use crate::job_ops::redirects::execute_in_memory;
use crate::jq::{Batched, FoldError, JqError, Run};
use crate::layout::CoreId;
use crate::service::job::{JobMessage, group_by_shard};

/// The reply for each folded item repeats the programs of the job that absorbed it.
const REPEATED_PROGRAM_BYTES_MAX: usize = 64 << 20;

/// An item's claim, and its index in the request. Sorted, they are in the order of reservation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ItemClaim {
    shard: CoreId,
    claim: Claim,
    item_index: usize,
}

/// A key without its scope or programs: whether it is a batch key, and its text.
type KeyName<'a> = (bool, &'a str);

/// Decides which items of a request are created, and which are duplicates or are folded.
struct KeyResolver<'a> {
    context: &'a JobContext,
    /// Sorted, and reserved.
    item_claims: &'a [ItemClaim],
    jobs: Vec<Job>,
    /// The result for each item that creates no job.
    absorbed: Vec<Option<Enqueued>>,
    /// The open batches that this request has locked, as it found them.
    locked: Vec<Job>,
    /// Their next versions.
    folded: Vec<Job>,
    stale_claims: Vec<Claim>,
}

pub(super) async fn store_keyed_jobs(write: Write<'_>, jobs: Vec<Job>) -> Result<Vec<Enqueued>, ItemError> {
    let context = write.context;
    let create_claim = |(item_index, job): (usize, &Job)| {
        let hash = KeyHash::of(job.claimed_key()?);
        Some(ItemClaim { shard: get_key_owner(context, hash), claim: Claim { hash, id: job.id }, item_index })
    };
    let mut item_claims: Vec<_> = jobs.iter().enumerate().filter_map(create_claim).collect();
    item_claims.sort_unstable();
    let reservations: Vec<_> = split_reservations(&item_claims).into_iter().map(|range| &item_claims[range]).collect();
    let mut earlier_claims = Vec::new();
    for reservation in &reservations {
        let claims = reservation.iter().map(|it| it.claim).collect();
        let call = context.core.call_shard(reservation[0].shard, |reply| JobMessage::ReserveKeys(claims, reply));
        earlier_claims.extend(call.await);
    }

    let (absorbed, (locked, folded, stale_claims)) = (jobs.iter().map(|_| None).collect(), Default::default());
    let mut resolver = KeyResolver { context, item_claims: &item_claims, jobs, absorbed, locked, folded, stale_claims };
    let resolution = resolver.resolve_items(earlier_claims).await;
    let KeyResolver { jobs, absorbed, locked, folded, mut stale_claims, .. } = resolver;
    let (mut results, mut created, mut keeps_claim) = (Vec::new(), Vec::new(), Vec::new());
    for (job, absorbed) in jobs.into_iter().zip(absorbed) {
        keeps_claim.push(absorbed.is_none() && job.claimed_key().is_some());
        results.push(absorbed.unwrap_or_else(|| {
            let result = Enqueued { job: job.view(), outcome: Outcome::Created };
            created.push(job);
            result
        }));
    }
    let commit = match resolution {
        Ok(()) => write.commit_jobs(created, folded).await.map_err(ItemError::from),
        refusal => refusal,
    };
    if commit.is_err() {
        keeps_claim.fill(false);
        join_all(end_folds(context, locked)).await;
    }

    stale_claims.sort_unstable();
    for reservation in reservations {
        let mut hashes: Vec<_> = reservation.iter().map(|it| it.claim.hash).collect();
        hashes.dedup();
        let unused = reservation.iter().filter(|it| !keeps_claim[it.item_index]).map(|it| it.claim);
        let stale = hashes.iter().flat_map(|hash| select_by_hash(&stale_claims, *hash));
        let obsolete_claims = unused.chain(stale.copied()).collect();
        context.core.send_oneway(reservation[0].shard, JobMessage::ReleaseKeys { hashes, obsolete_claims });
    }
    commit.map(|()| results)
}

impl KeyResolver<'_> {
    /// `earlier_claims` has the newest page of claims on each hash.
    async fn resolve_items(&mut self, earlier_claims: Vec<Claim>) -> Result<(), ItemError> {
        let holders = self.find_holders(earlier_claims).await;
        // Of several jobs that hold one key, the newest counts.
        let holders: HashMap<_, _> = holders.iter().filter_map(|job| Some((get_held_key(job)?, job))).collect();

        let mut batches = Vec::new();
        let get_key = |index: usize| get_key_name(self.jobs[index].options());
        for same_hash in self.item_claims.chunk_by(|a, b| a.claim.hash == b.claim.hash) {
            if same_hash.len() == 1 && holders.is_empty() && !self.jobs[same_hash[0].item_index].state.open {
                continue;
            }
            let mut indexes: Vec<_> = same_hash.iter().map(|it| it.item_index).collect();
            indexes.sort_by_key(|&index| get_key(index));
            for indexes in indexes.chunk_by(|&a, &b| get_key(a) == get_key(b)) {
                let first = &self.jobs[indexes[0]];
                let holder = get_key(indexes[0]).and_then(|key| holders.get(&key).copied());
                if first.state.open {
                    batches.push((holder.map(|holder| holder.id), indexes.to_vec()));
                    continue;
                }
                let job = holder.cloned().unwrap_or_else(|| first.view());
                for &index in &indexes[usize::from(holder.is_none())..] {
                    self.absorbed[index] = Some(Enqueued { job: job.clone(), outcome: Outcome::Duplicate });
                }
            }
        }
        // A scheduled job joins no batch, but its programs still get a trial run.
        let scheduled =
            self.jobs.iter().enumerate().filter(|(_, job)| !job.state.open && get_batch(job.options()).is_some());
        batches.extend(scheduled.map(|(index, _)| (None, vec![index])));
        if batches.is_empty() {
            return Ok(());
        }
        self.fold_batches(batches).await?;
        let repeated = self.absorbed.iter().flatten().filter_map(|result| get_batch(result.job.options()));
        if repeated.map(|batch| batch.when.len() + batch.fold.len()).sum::<usize>() > REPEATED_PROGRAM_BYTES_MAX {
            let message =
                format!("the reply would repeat over {} MiB of batch programs", REPEATED_PROGRAM_BYTES_MAX >> 20);
            return Err(JobError::Oversized(message).into());
        }
        Ok(())
    }

    /// Returns jobs that hold the items' keys, oldest first. Pages older than `claims` are read only while a key has no
    /// holder, since there may be many.
    async fn find_holders(&mut self, mut claims: Vec<Claim>) -> Vec<JobView> {
        if claims.is_empty() {
            return Vec::new();
        }
        let (context, item_claims, mut holders, mut page_size) =
            (self.context, self.item_claims, Vec::new(), CLAIM_PAGE_SIZE);
        let mut unresolved: Vec<_> = item_claims.chunk_by(|a, b| a.claim.hash == b.claim.hash).collect();
        while !claims.is_empty() {
            claims.sort_unstable();
            // The reservation added this request's own claims, whose jobs do not exist yet.
            let is_own = |claim: &Claim| {
                let key = (get_key_owner(context, claim.hash), *claim);
                item_claims.binary_search_by_key(&key, |it| (it.shard, it.claim)).is_ok()
            };
            let others: Vec<_> = claims.iter().filter(|claim| !is_own(claim)).collect();
            let targets: Vec<_> = others.iter().map(|claim| Target::from(claim.id)).collect();
            for (claim, result) in
                others.into_iter().zip(execute_in_memory(context, Action::GetClaimant, &targets).await)
            {
                match result {
                    Acted::View(job) if get_held_key(&job).is_some() => holders.push(*job),
                    Acted::View(_) => {}
                    _ => self.stale_claims.push(*claim),
                }
            }

            let held_keys: HashSet<_> = holders.iter().filter_map(get_held_key).collect();
            let is_held = |it: &ItemClaim| {
                get_key_name(self.jobs[it.item_index].options()).is_some_and(|key| held_keys.contains(&key))
            };
            let get_page = |same_hash: &[ItemClaim]| select_by_hash(&claims, same_hash[0].claim.hash);
            unresolved.retain(|same_hash| get_page(same_hash).len() == page_size && !same_hash.iter().all(is_held));
            let groups =
                group_by_shard(unresolved.iter().map(|same_hash| (same_hash[0].shard, get_page(same_hash)[0])));
            page_size *= 2;
            claims.clear();
            for (shard, cursors) in groups {
                claims.extend(
                    context.core.call_shard(shard, |reply| JobMessage::ListClaims { cursors, page_size, reply }).await,
                );
            }
        }
        holders.sort_unstable_by_key(|job| job.id);
        holders
    }

    /// Each of `batches` is the job that may be open under one key, and the indexes of the items that have that key.
    async fn fold_batches(&mut self, batches: Vec<(Option<JobId>, Vec<usize>)>) -> Result<(), ItemError> {
        let targets: Vec<_> = batches.iter().filter_map(|(open, _)| open.map(Target::from)).collect();
        let mut lock_results = execute_in_memory(self.context, Action::BeginFold, &targets).await.into_iter();
        let get_locked_job = |(open, _): &(Option<_>, _)| match open.and_then(|_| lock_results.next()) {
            Some(Acted::Folding(job)) => Some(*job),
            _ => None,
        };
        let open_jobs: Vec<_> = batches.iter().map(get_locked_job).collect();
        self.locked.extend(open_jobs.iter().flatten().cloned());

        let create_input = |job: &Job| create_fold_input(job.options(), &job.payload);
        let create_run = |((_, indexes), open): (&(_, Vec<usize>), &Option<Job>)| Run {
            open: open.as_ref().and_then(create_input),
            incoming: indexes.iter().filter_map(|&index| create_input(&self.jobs[index])).collect(),
        };
        let runs = batches.iter().zip(&open_jobs).map(create_run).collect();
        let outcomes = self.context.core.get_shared().jq.fold(runs, self.context.get_config().max_payload_size).await;
        let outcomes = outcomes.map_err(|FoldError { item, error }| ItemError {
            item_index: item.map(|(run, index)| batches[run].1[index]),
            error: convert_batch_error(error),
        })?;

        for (((_, indexes), mut open), outcome) in batches.iter().zip(open_jobs).zip(outcomes) {
            if let Some(open) = &mut open {
                open.state.version += 1;
                open.state.open = outcome[0].into_open;
            }
            for merged in outcome {
                let merged_indexes = &indexes[merged.items.clone()];
                let (job, absorbed_indexes) = match &mut open {
                    Some(open) if merged.into_open => (open, merged_indexes),
                    _ => (&mut self.jobs[merged_indexes[0]], &merged_indexes[1..]),
                };
                job.payload = merged.payload;
                job.state.open &= merged.items.end == indexes.len();
                for &index in absorbed_indexes {
                    self.absorbed[index] = Some(Enqueued { job: job.view(), outcome: Outcome::Folded });
                }
            }
            self.folded.extend(open);
        }
        Ok(())
    }
}

fn get_key_owner(context: &JobContext, hash: KeyHash) -> CoreId {
    context.core.get_layout().owner_of_slot(hash.slot())
}

/// Splits sorted `claims` into ranges of about one slice for one shard. Equal hashes stay in one range.
fn split_reservations(claims: &[ItemClaim]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (index, next) in claims.iter().enumerate() {
        let can_extend = |range: &Range<usize>| {
            let last = claims[range.end - 1];
            last.shard == next.shard && (range.len() < SLICE || last.claim.hash == next.claim.hash)
        };
        match ranges.last_mut() {
            Some(range) if can_extend(range) => range.end += 1,
            _ => ranges.push(index..index + 1),
        }
    }
    ranges
}

/// The part of `claims`, which is sorted, that is on `hash`.
fn select_by_hash(claims: &[Claim], hash: KeyHash) -> &[Claim] {
    &claims[claims.partition_point(|claim| claim.hash < hash)..claims.partition_point(|claim| claim.hash <= hash)]
}

fn get_key_name(options: &Options) -> Option<KeyName<'_>> {
    Some(match options.key.as_ref()? {
        Key::Unique { key, .. } => (false, key),
        Key::Batch(batch) => (true, &batch.key),
    })
}

/// The job's key, if it holds it now. Whether a batch is still open is decided when it is locked.
fn get_held_key(job: &JobView) -> Option<KeyName<'_>> {
    let is_held = match job.options().key.as_ref()? {
        Key::Unique { scope: UniqueScope::Queued, .. } => job.status.is_waiting(),
        Key::Unique { scope: UniqueScope::Active, .. } => !job.status.is_terminal(),
        Key::Unique { scope: UniqueScope::Exists, .. } => true,
        Key::Batch(_) => job.status == Status::Ready,
    };
    get_key_name(job.options()).filter(|_| is_held)
}

fn get_batch(options: &Options) -> Option<&Batch> {
    if let Some(Key::Batch(batch)) = &options.key { Some(batch) } else { None }
}

pub fn create_fold_input(options: &Options, payload: &Payload) -> Option<Batched> {
    get_batch(options).map(|it| Batched { when: it.when.clone(), fold: it.fold.clone(), payload: payload.clone() })
}

pub fn convert_batch_error(error: JqError) -> JobError {
    match error {
        JqError::Unavailable(_) => JobError::Unavailable(error.to_string()),
        _ => JobError::Inapplicable(format!("batch: {error}")),
    }
}
