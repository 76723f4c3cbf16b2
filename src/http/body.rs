//! Reads the body of a request, within the limits on size, memory and time.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_lite::FutureExt;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

use super::Refusal;
use crate::api::{Operation, SUCCESS_BODY_BYTES_MAX, create_failure_truncator};
use crate::config::HttpConfig;
use crate::job::payload::Format;
use crate::memory::{BufferReservation, MemoryReservation};
use crate::shard::Core;

/// An unfinished body up to this size is kept even when the buffer pool is full.
const UNCOUNTED_BODY_BYTES_MAX: usize = 4096;
/// A body up to this size takes its memory from the buffer pool, and a larger one from the limit itself.
const POOLED_BODY_BYTES_MAX: usize = 512 * 1024;
/// How far a declared length is trusted before the bytes have come.
const RESERVED_BYTES_MAX: usize = 4 << 20;

/// What workers' reports may take in total, in the whole process, when no other memory is left. Only reports free
/// memory, so this does not depend on how far its limit is exceeded.
static REPORT_RESERVE_FREE_BYTES: AtomicUsize = AtomicUsize::new(SUCCESS_BODY_BYTES_MAX);

/// A share of [`REPORT_RESERVE_FREE_BYTES`], which is returned on drop.
#[derive(Default)]
struct ReportReservation {
    byte_count: usize,
}

impl ReportReservation {
    fn try_grow_to(&mut self, byte_count: usize) -> bool {
        let extra_bytes = byte_count - self.byte_count;
        let take_bytes = |free_bytes: usize| free_bytes.checked_sub(extra_bytes);
        let has_grown = REPORT_RESERVE_FREE_BYTES.try_update(Ordering::Relaxed, Ordering::Relaxed, take_bytes).is_ok();
        if has_grown {
            self.byte_count = byte_count;
        }
        has_grown
    }
}

impl Drop for ReportReservation {
    fn drop(&mut self) {
        if self.byte_count > 0 {
            REPORT_RESERVE_FREE_BYTES.fetch_add(self.byte_count, Ordering::Relaxed);
        }
    }
}

/// A whole body, counted against the server's memory for as long as it is held.
#[derive(Default)]
pub struct WholeBody {
    pub bytes: Bytes,
    _reservations: Option<(MemoryReservation, Option<BufferReservation>, ReportReservation)>,
}

pub async fn read_body(
    core: &Core,
    config: &HttpConfig,
    operation: Option<&Operation>,
    format: Format,
    mut body: Incoming,
) -> Result<WholeBody, Refusal> {
    let declared_bytes = body.size_hint().lower() as usize;
    check_size(declared_bytes, config, operation)?;
    let first_chunk = read_chunk(core, config, &mut body).await?.unwrap_or_default();
    check_size(first_chunk.len(), config, operation)?;
    if body.is_end_stream() {
        return Ok(WholeBody { bytes: first_chunk, _reservations: None });
    }

    let mut truncator = matches!(operation, Some(Operation::Fail { .. })).then(|| create_failure_truncator(format));
    let is_report = matches!(operation, Some(Operation::Fail { .. } | Operation::AckBulk));
    let mut bytes = Vec::with_capacity(if truncator.is_some() { 0 } else { declared_bytes.min(RESERVED_BYTES_MAX) });
    let memory = core.get_memory();
    let (mut memory_reservation, mut buffer_reservation) = (MemoryReservation::new(memory, 0), None);
    let mut report_reservation = ReportReservation::default();
    let (mut next_chunk, mut received_bytes) = (Some(first_chunk), 0);
    while let Some(chunk) = next_chunk {
        received_bytes += chunk.len();
        check_size(received_bytes, config, operation)?;
        match &mut truncator {
            Some(truncator) => truncator.append_chunk(&chunk, &mut bytes),
            None => bytes.extend_from_slice(&chunk),
        }
        // Once this is gone, hyper reads the next chunk into the same buffer.
        drop(chunk);
        drop(buffer_reservation.take());
        let is_small = bytes.len().max(declared_bytes) <= POOLED_BODY_BYTES_MAX;
        buffer_reservation = is_small.then(|| memory.try_reserve_buffer(bytes.len())).flatten();
        memory_reservation.set_bytes(if buffer_reservation.is_some() { 0 } else { bytes.len() });
        // Small bodies that overflow the pool leave a quarter of the limit to requests that are complete.
        let has_room = buffer_reservation.is_some()
            || memory.has_room(if is_small { memory.get_limit() / 4 } else { 0 })
            || is_small && (bytes.len() <= UNCOUNTED_BODY_BYTES_MAX || body.is_end_stream());
        let is_admitted = has_room || (is_report && report_reservation.try_grow_to(bytes.len()));
        if !is_admitted {
            return Err(Refusal::out_of_memory());
        }
        next_chunk = read_chunk(core, config, &mut body).await?;
    }
    Ok(WholeBody {
        bytes: bytes.into(),
        _reservations: Some((memory_reservation, buffer_reservation, report_reservation)),
    })
}

fn check_size(byte_count: usize, config: &HttpConfig, operation: Option<&Operation>) -> Result<(), Refusal> {
    let (bytes_max, limit_name) = match operation {
        Some(Operation::AckBulk) if SUCCESS_BODY_BYTES_MAX < config.max_request_size => {
            (SUCCESS_BODY_BYTES_MAX, "the limit of a bulk success")
        }
        _ => (config.max_request_size, "http.max_request_size"),
    };
    if byte_count <= bytes_max {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over {bytes_max} bytes, which is {limit_name}"),
    ))
}

async fn read_chunk(core: &Core, config: &HttpConfig, body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let chunk = async {
        let frame = body.frame().await.transpose();
        let frame = frame.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format!("bad body: {error}")))?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    };
    // Not a 408, after which a worker would throw its report away.
    let timeout = async {
        core.sleep(config.idle_timeout).await;
        Err(Refusal::unavailable("the rest of the body did not come within http.idle_timeout"))
    };
    chunk.or(timeout).await
}
