//! Batched jobs in the sandbox: each item's trial run, then the open job's `when` and `fold`.
//!
//! The open payload stays parsed from one item to the next, and is written out once.

use std::ops::Range;
use std::rc::Rc;

use jaq_core::ValT;
use jaq_json::Val;

use super::program::{self, Program, Programs};
use super::wire::{FoldReply, Item, Run};
use super::{FoldError, JqError, Merged, json};

/// Calls `next_payload` before each item, to restart the time allowance.
pub(super) fn fold(
    runs: &[Run],
    payload_bytes_max: usize,
    programs: &mut Programs,
    next_payload: &mut dyn FnMut(),
) -> FoldReply {
    let fold_run = |(run_index, run): (usize, &Run)| {
        let blame = |index| move |error| FoldError { item: Some((run_index, index)), error };
        let mut jobs = Vec::new();
        let mut seal = |job: Option<Job>| -> Result<(), FoldError> {
            if let Some(job) = job.filter(|job| !job.items.is_empty()) {
                jobs.push(job.merged(payload_bytes_max).map_err(blame(job.items.end - 1))?);
            }
            Ok(())
        };

        let mut open = run.open.as_ref().map(|item| Job::load(item, 0..0, programs)).transpose().map_err(blame(0))?;
        for (index, item) in run.incoming.iter().enumerate() {
            next_payload();
            let incoming = Job::load(item, index..index + 1, programs).map_err(blame(index))?;
            incoming.trial().map_err(blame(index))?;
            match &mut open {
                Some(job) if job.accepts(&incoming.payload).map_err(blame(index))? => {
                    job.absorb(&incoming.payload).map_err(blame(index))?;
                }
                _ => seal(open.replace(incoming))?,
            }
        }
        seal(open)?;
        Ok(jobs)
    };
    runs.iter().enumerate().map(fold_run).collect()
}

#[derive(Clone)]
struct Job {
    when: Rc<Program>,
    fold: Rc<Program>,
    payload: Val,
    was_open: bool,
    folded: bool,
    /// The incoming items that it holds.
    items: Range<usize>,
}

impl Job {
    fn load(item: &Item, items: Range<usize>, programs: &mut Programs) -> Result<Self, JqError> {
        let mut compile = |role, source| {
            programs.batch_step(source).map_err(|error| match error {
                JqError::Invalid(reason) => JqError::Invalid(format!("`{role}`: {reason}")),
                other => other,
            })
        };
        Ok(Self {
            when: compile("when", item.when)?,
            fold: compile("fold", item.fold)?,
            payload: program::parse(item.payload.0).map_err(JqError::Failed)?,
            was_open: items.is_empty(),
            folded: false,
            items,
        })
    }

    /// Runs both programs with the job's payload on both sides.
    fn trial(&self) -> Result<(), JqError> {
        self.accepts(&self.payload)?;
        self.clone().absorb(&self.payload)
    }

    fn accepts(&self, new: &Val) -> Result<bool, JqError> {
        if let Some(verdict) = self.when.append.as_ref().and_then(|append| append.when(&self.payload, new)) {
            return Ok(verdict);
        }
        let verdict = self.when.step(&self.payload, new).map_err(|reason| failed("when", &reason))?;
        Ok(verdict.is_some_and(|verdict| verdict.as_bool()))
    }

    fn absorb(&mut self, new: &Val) -> Result<(), JqError> {
        if self.fold.append.as_ref().and_then(|append| append.fold(&mut self.payload, new, self.folded)).is_none() {
            let output = self.fold.step(&self.payload, new).map_err(|reason| failed("fold", &reason))?;
            self.payload = output.ok_or_else(|| failed("fold", "it has no output"))?;
        }
        self.folded = true;
        self.items.end += 1;
        Ok(())
    }

    fn merged(&self, payload_bytes_max: usize) -> Result<Merged<Option<String>>, JqError> {
        let payload = self.folded.then(|| json::write(&self.payload, payload_bytes_max)).transpose();
        let payload = payload.map_err(|reason| failed("fold", &reason))?;
        Ok(Merged { into_open: self.was_open, items: self.items.clone(), payload })
    }
}

fn failed(role: &str, reason: &str) -> JqError {
    JqError::Failed(format!("`{role}`: {reason}"))
}
