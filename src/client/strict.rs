//! Pipelined `send` and `pub`, of which none takes effect after the first that is refused.

use super::connection::Connection;
use super::resp::{Reply, command};
use super::{Client, Result};

/// Has its own connection, in the server's `strict` mode. When the shared connection breaks, the
/// commands still queued go out on a new one, on which nothing has been refused.
pub struct StrictSender<'a> {
    client: &'a Client,
    verb: &'a str,
    /// The queue or topic.
    name: &'a str,
    connection: Option<Connection>,
}

impl<'a> StrictSender<'a> {
    pub fn new(client: &'a Client, verb: &'a str, name: &'a str) -> Self {
        Self { client, verb, name, connection: None }
    }

    /// Sends `bodies` in one write, and calls `on_accepted` with each one's count of deliveries, which is 0 for a `send`.
    ///
    /// An error concerns the first body that was not accepted. If it is `Interrupted`, that body and the later ones may
    /// have taken effect.
    pub async fn send_batch(&mut self, bodies: &[&[u8]], mut on_accepted: impl FnMut(u64)) -> Result<()> {
        let mut connection = self.take_connection().await?;
        let commands: Vec<_> =
            bodies.iter().map(|body| command(&[self.verb.as_bytes(), self.name.as_bytes(), body])).collect();
        let (connector, Connection { reader, writer }) = (&self.client.0.connector, &mut connection);
        let writing = async {
            // After a failed write, the replies still say which bodies were accepted.
            _ = writer.write(&commands.concat()).await;
            std::future::pending().await
        };
        let reading = async {
            for _ in bodies {
                let reply = tokio::time::timeout(connector.timeout, reader.next()).await;
                let reply = reply.map_err(|_| connector.silence())??.accepted()?;
                on_accepted(if let Reply::Count(delivery_count) = reply { delivery_count } else { 0 });
            }
            Result::<()>::Ok(())
        };
        futures_lite::future::or(writing, reading).await?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Reconnects only between batches, when every earlier body has been accepted.
    async fn take_connection(&mut self) -> Result<Connection> {
        if let Some(mut connection) = self.connection.take()
            && connection.is_open().await
        {
            return Ok(connection);
        }
        let connector = &self.client.0.connector;
        let mut connection = connector.connect().await?;
        let reply = tokio::time::timeout(connector.timeout, connection.call(&[b"strict"])).await;
        reply.map_err(|_| connector.silence())??.accepted()?;
        Ok(connection)
    }
}
