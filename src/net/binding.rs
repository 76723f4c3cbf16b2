//! `bind` and `unbind`.

use super::responder::Responder;
use super::subscriptions::parse_glob;
use crate::name::Name;
use crate::protocol::{OwnedRequest, Refusal, Reply, Verb};
use crate::service::queue::QueueMessage;

pub async fn set_binding(responder: Responder<'_>, request: &OwnedRequest) -> Result<(), Refusal> {
    let (core, mut arguments) = (responder.core, request.arguments());
    let (queue, glob) = arguments.next().zip(arguments.next()).ok_or(Refusal::Need("queue and glob"))?;
    let (queue, glob, is_bound) = (Name::new(queue)?, parse_glob(glob)?, request.verb == Verb::Bind);
    let owner = core.get_layout().owner_of(queue.as_bytes());
    core.call_shard(owner, |reply| QueueMessage::SetBinding { queue, glob, is_bound, reply }).await?;
    // Every replica of the bindings has the change after this.
    core.await_barrier(owner).await;
    responder.write_reply(Reply::Ok, request.framing);
    Ok(())
}
