//! `auth`, and the limits on a text connection that has shown no credential.

use super::reader::RequestReader;
use super::responder::Responder;
use crate::access::{Denied, Need};
use crate::protocol::{Dialect, OwnedRequest, Refusal, Reply};

/// What an unauthenticated connection may send. Together they bound its input and its replies.
const UNAUTHENTICATED_REQUEST_COUNT_MAX: u8 = 16;
const UNAUTHENTICATED_REQUEST_BYTES_MAX: usize = 4096;

#[derive(Default)]
pub struct Authenticator {
    unauthenticated_request_count: u8,
}

impl Authenticator {
    /// `auth [USER] TOKEN`. Redis clients may send a user name, which is ignored.
    pub fn run_auth(&mut self, responder: Responder<'_>, request: &OwnedRequest) -> Result<(), Refusal> {
        let token = request.arguments().take(2).last().ok_or(Refusal::Need("a token"))?;
        if self.sign_in(responder, token, responder.get_dialect(request.framing)) {
            responder.write_reply(Reply::Ok, request.framing);
        }
        Ok(())
    }

    /// Signs in with the `token` of `HELLO ... AUTH`, if any. Returns whether the connection has a role, and otherwise
    /// writes the denial.
    pub fn authorize_hello(&mut self, responder: Responder<'_>, token: Option<&[u8]>) -> bool {
        let dialect = responder.session.borrow_state().dialect;
        let check_role = || responder.transport.pass.roles().permit(Need::AnyRole);
        token.is_none_or(|token| self.sign_in(responder, token, dialect))
            && check_role().map_err(|denied| responder.write_denial(denied, dialect)).is_ok()
    }

    fn sign_in(&mut self, responder: Responder<'_>, token: &[u8], dialect: Dialect) -> bool {
        let Err(denied) = responder.transport.pass.sign_in(token) else { return true };
        tracing::debug!(peer = responder.transport.peer(), "refused a token");
        responder.write_denial(denied, dialect);
        // Each guess costs a connection.
        self.unauthenticated_request_count = u8::MAX;
        false
    }

    /// Counts a request that ran outside a batch, as all unauthenticated ones do. Returns whether more may follow.
    pub fn count_request(&mut self, responder: Responder<'_>) -> bool {
        let count = &mut self.unauthenticated_request_count;
        *count = count.saturating_add(responder.transport.pass.is_unauthenticated().into());
        *count <= UNAUTHENTICATED_REQUEST_COUNT_MAX
    }
}

/// Whether the partial request in `reader` is longer than an unauthenticated client needs.
pub fn exceeds_unauthenticated_limit(reader: &RequestReader<'_>) -> bool {
    reader.input.unread().len() > UNAUTHENTICATED_REQUEST_BYTES_MAX
        && reader.responder.transport.pass.is_unauthenticated()
}

/// Denies the partial request in `reader`.
pub fn deny_partial_request(reader: &RequestReader<'_>) {
    let dialect = if reader.input.unread().starts_with(b"*") { Dialect::Resp2 } else { Dialect::Line };
    reader.responder.write_denial(Denied::Unauthenticated, dialect);
}

/// Marks the session broken when its access ends. It never completes, so that no command is dropped halfway.
pub async fn disconnect_when_revoked<T>(Responder { core, session, transport }: Responder<'_>) -> T {
    transport.until_dismissed(core).await;
    session.borrow_state().is_broken = true;
    session.borrow_state().wake_task();
    std::future::pending().await
}
