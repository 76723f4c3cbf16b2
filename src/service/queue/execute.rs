//! Executes the commands on one shard's queues: the same code, whichever shard read them.

use std::hint::cold_path;

use super::{BatchResults, QueueService, SendMode, ShardBatch};
use crate::commit::Durability;
use crate::metrics::Counter;
use crate::name::{Name, Row};
use crate::protocol::{Command, Operation, Refusal, Reply, put_header};
use crate::queue::{Front, LENGTH_BYTES};
use crate::scan::are_equal;
use crate::service::{PendingOutput, ShardContext};

/// Commands that cannot be suspended are refused a message once their batch holds this many bytes of replies.
pub const ATOMIC_REPLY_BYTES_MAX: usize = 64 << 20;

#[derive(PartialEq)]
pub enum Execution {
    Completed,
    /// A `poll` found no message, and its session is now a waiter.
    Blocked,
}

impl QueueService {
    /// Executes commands until there are none, a `poll` blocks, or the results are full and may be suspended.
    pub(super) fn execute_batch(&mut self, context: &mut ShardContext, batch: &mut ShardBatch) {
        batch.prefetch_replies();
        let atomic_count = batch.atomic_count.saturating_sub(batch.commands.count_executed());
        let (mut last_name, mut cached_row, mut executed_count) = (&[][..], None, 0);
        for command in batch.commands.iter_remaining() {
            if batch.results.is_full() {
                if executed_count >= atomic_count {
                    break;
                }
                if command.operation == Operation::Recv && batch.results.reply_bytes.len() > ATOMIC_REPLY_BYTES_MAX {
                    batch.results.refuse_command(context, &Refusal::RepliesTooLarge, false);
                    executed_count += 1;
                    continue;
                }
            }
            if !are_equal(last_name, command.name) {
                (last_name, cached_row) = (command.name, None);
            }
            if self.execute_command(context, &command, &mut cached_row, &mut batch.results) == Execution::Blocked {
                batch.is_blocked = true;
                break;
            }
            executed_count += 1;
        }
        batch.commands.mark_executed(executed_count);
        batch.record_sizes();
        batch.results.request_commit(context);
    }

    /// Executes `command`, and adds its reply to `results`. `cached_row` is `None`, or the row of the command's queue:
    /// commands come in runs on one queue, and only the first looks it up. [`BatchResults::request_commit`] must follow.
    #[inline(always)]
    pub fn execute_command(
        &mut self,
        context: &mut ShardContext,
        command: &Command<'_>,
        cached_row: &mut Option<Row>,
        results: &mut BatchResults,
    ) -> Execution {
        if cached_row.is_none() {
            *cached_row = self.queues.table().find(command.name);
        }
        let result = match command.operation {
            Operation::Send => self.execute_send(context, command, *cached_row, results),
            Operation::Recv | Operation::Poll => match *cached_row {
                Some(row) if self.queues.table()[row].len() > 0 => self.execute_recv(context, row, results),
                _ if command.may_block()
                    && let Ok(queue) = Name::new(command.name) =>
                {
                    self.waiters.add_waiter(queue, results.session);
                    return Execution::Blocked;
                }
                None if command.operation == Operation::Recv || Name::check(command.name).is_err() => {
                    Err(explain_missing_queue(command.name))
                }
                _ => {
                    Reply::Empty.encode(command.dialect, &mut results.reply_bytes);
                    Ok(())
                }
            },
            Operation::Copy => {
                // The `pub` was admitted, so no limit applies. A queue that is gone was deleted concurrently.
                cached_row.iter().for_each(|&row| self.push_message(context, row, command.body));
                results.add_copy_work(command.body.len());
                results.requires_commit = true;
                return Execution::Completed;
            }
            _ => self.execute_uncommon(context, command, cached_row.take(), results),
        };
        match result {
            Ok(()) => results.end_reply(),
            Err(refusal) => results.refuse_command(context, &refusal, command.operation == Operation::Send),
        }
        Execution::Completed
    }

    #[inline(always)]
    fn execute_send(
        &mut self,
        context: &mut ShardContext,
        command: &Command<'_>,
        row: Option<Row>,
        results: &mut BatchResults,
    ) -> Result<(), Refusal> {
        if results.send_mode == SendMode::Halted {
            cold_path();
            return Err(Refusal::EarlierMessageRefused);
        }
        context.check_capacity(LENGTH_BYTES + command.body.len())?;
        let row = row.map_or_else(|| self.create_queue(context, command.name), Ok)?;
        if self.queues.table()[row].len() >= context.config.queues.max_capacity {
            cold_path();
            return Err(Refusal::QueueFull);
        }
        self.push_message(context, row, command.body);
        results.requires_commit = true;
        Reply::Ok.encode(command.dialect, &mut results.reply_bytes);
        Ok(())
    }

    #[inline(always)]
    fn push_message(&mut self, context: &mut ShardContext, row: Row, body: &[u8]) {
        self.change_queues(
            context,
            #[inline(always)]
            |queues| queues.push(row, body),
        );
        context.stats.add_count(Counter::MessagesSent, 1);
        if self.waiters.len() > 0 {
            cold_path();
            self.serve_waiters(context, row);
        }
    }

    #[inline(always)]
    fn execute_recv(
        &mut self,
        context: &mut ShardContext,
        row: Row,
        results: &mut BatchResults,
    ) -> Result<(), Refusal> {
        context.check_log_writable()?;
        self.pop_message(
            context,
            row,
            #[inline(always)]
            |front| encode_message(front, &mut results.reply_bytes),
        );
        results.requires_commit = true;
        Ok(())
    }

    fn execute_uncommon(
        &mut self,
        context: &mut ShardContext,
        command: &Command<'_>,
        row: Option<Row>,
        results: &mut BatchResults,
    ) -> Result<(), Refusal> {
        let queue = row.map(|row| &self.queues.table()[row]).ok_or_else(|| explain_missing_queue(command.name));
        let reply = match command.operation {
            Operation::Peek => match queue?.front() {
                Some(front) => {
                    encode_message(&front, &mut results.reply_bytes);
                    return Ok(());
                }
                None => Reply::Empty,
            },
            Operation::Len => Reply::Count(queue?.len()),
            Operation::Create => {
                context.check_log_writable()?;
                self.find_or_create_queue(context, command.name).map(|_| Reply::Ok)?
            }
            Operation::Delete => Reply::Done(self.delete_queue(context, command.name)?.unwrap_or(0)),
            operation => panic!("expected an uncommon queue operation, found {operation:?}"),
        };
        // Even a repeat that changes nothing waits, since the change that it repeats may not be committed yet.
        results.requires_commit |= matches!(command.operation, Operation::Create | Operation::Delete);
        reply.encode(command.dialect, &mut results.reply_bytes);
        Ok(())
    }
}

impl BatchResults {
    /// Adds `refusal` as the next reply. `is_message` says whether the command was a `send` or a `pub`.
    #[cold]
    pub fn refuse_command(&mut self, context: &mut ShardContext, refusal: &Refusal, is_message: bool) {
        context.stats.count_refusal(refusal);
        if is_message {
            self.send_mode.record_refusal();
        }
        Reply::Error(refusal).encode(Default::default(), &mut self.reply_bytes);
        self.end_reply();
    }

    /// Has the commit log notify the session when the changes behind these replies are stored. Afterwards
    /// `requires_commit` says whether it will.
    #[inline]
    pub fn request_commit(&mut self, context: &mut ShardContext) {
        self.requires_commit &= context.log.is_enabled();
        if self.requires_commit {
            context.log.defer_output(PendingOutput::Batch(self.session, self.batch_id), Durability::Configured);
        }
    }
}

fn explain_missing_queue(name: &[u8]) -> Refusal {
    Name::check(name).map_or_else(Refusal::from, |_| Refusal::QueueNotFound)
}

#[inline(always)]
fn encode_message(front: &Front<'_>, out: &mut Vec<u8>) {
    put_header(out, b'$', front.len() as u64);
    front.copy_to(out);
    out.extend_from_slice(b"\r\n");
}
