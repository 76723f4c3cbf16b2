//! `backup`: the server streams an archive as one bulk reply, so a client never names a path on it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_lite::FutureExt;

use super::responder::Responder;
use crate::protocol::{Refusal, put_header};
use crate::service::{AdminRequest, try_increment};
use crate::shard::CheckpointCoordinator;

/// How far the archive is read ahead of a slow client.
const READ_AHEAD_BYTES: usize = 1 << 20;
/// Each keeps a whole copy of the data on disk, once a checkpoint has replaced the files that it reads.
const BACKUP_COUNT_MAX: usize = 2;
/// How long a client may take to read one chunk of the archive.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

/// Counts as one running backup until it is dropped.
struct BackupPermit<'a>(&'a AtomicUsize);

impl<'a> BackupPermit<'a> {
    fn acquire_permit(backup_count: &'a AtomicUsize) -> Result<Self, Refusal> {
        let refusal = || Refusal::Invalid(format!("too many backups: {BACKUP_COUNT_MAX} are under way already"));
        try_increment(backup_count, BACKUP_COUNT_MAX).then(|| Self(backup_count)).ok_or_else(refusal)
    }
}

impl Drop for BackupPermit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub async fn stream_backup(responder: Responder<'_>, is_subscribed: bool) -> Result<(), Refusal> {
    if is_subscribed {
        return Err(Refusal::Invalid("a backup needs a connection without subscriptions".into()));
    }
    let _permit = BackupPermit::acquire_permit(&responder.core.get_shared().backup_count)?;
    let mut archive = responder.core.call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup).await?;
    let (archive_bytes, (sender, chunks)) = (archive.size, flume::bounded(2));
    let read_archive = move || {
        while sender.send(archive.read_piece()).is_ok() {
            std::thread::yield_now();
        }
    };
    let reader_thread = std::thread::Builder::new().name("backup".into()).spawn(read_archive);
    reader_thread.map_err(|error| Refusal::Invalid(format!("cannot start a backup: {error}")))?;

    responder.write_with(|out| put_header(out, b'$', archive_bytes));
    while responder.wait_for_output_below(READ_AHEAD_BYTES).or(disconnect_after_timeout(responder)).await {
        match chunks.recv_async().await.unwrap_or_else(|error| Err(std::io::Error::other(error))) {
            Ok(chunk) if chunk.is_empty() => break,
            Ok(mut chunk) => responder.write_bytes(&mut chunk),
            Err(error) => {
                // The length has been sent, so the only way to report this is to close before reaching it.
                tracing::error!(%error, "cannot read the data directory for a backup");
                responder.session.borrow_state().is_broken = true;
            }
        }
    }
    responder.write_with(|out| out.extend_from_slice(b"\r\n"));
    Ok(())
}

async fn disconnect_after_timeout(responder: Responder<'_>) -> bool {
    responder.core.sleep(CHUNK_TIMEOUT).await;
    tracing::warn!(peer = responder.transport.peer(), "disconnected a backup whose client had stopped reading");
    responder.session.borrow_state().is_broken = true;
    false
}
