//! The shared connection. One task owns it, writes the commands in the order they were queued, and hands each reply to
//! the oldest caller that awaits one.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::sync::{Notify, mpsc, oneshot};

use super::connection::{Connection, Reader, Writer};
use super::connector::Connector;
use super::resp::{Reply, expected};
use super::{Error, Result};

const WRITE_BYTES: usize = 64 * 1024;
/// The server reads a command of this size whatever its `limits.max_message_size`.
const ALWAYS_ACCEPTED_BYTES: usize = 4096;
/// The error after which the server closes the connection.
const OVERSIZED_REQUEST_ERROR: &str = "request too large";

type Caller = oneshot::Sender<Result<Reply>>;
type Request = (Vec<u8>, Caller);

/// Dropping this ends the task, once what is queued has been answered.
pub struct Pipeline(mpsc::UnboundedSender<Request>);

impl Pipeline {
    pub fn start(connector: Arc<Connector>, connection: Connection) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run_pipeline(connector, connection, RequestQueue { head: None, receiver }));
        Self(sender)
    }

    pub fn call<T>(&self, command: Vec<u8>, read: fn(Result<Reply>) -> Result<T>) -> Sent<T> {
        let (caller, reply) = oneshot::channel();
        // If the task is gone, the caller is dropped here, and the future says so.
        let _ = self.0.send((command, caller));
        Sent { reply, read }
    }
}

/// A command that is already on its way. Await it for the outcome; dropping it does not call the command back.
///
/// One task can make many of these, which take effect in order, and await them afterwards.
#[derive(Debug)]
#[must_use = "the command may fail, and only awaiting this tells"]
pub struct Sent<T> {
    reply: oneshot::Receiver<Result<Reply>>,
    read: fn(Result<Reply>) -> Result<T>,
}

impl<T> Future for Sent<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let reply = ready!(Pin::new(&mut self.reply).poll(context));
        let reply = reply.unwrap_or_else(|_| Err(Error::Interrupted("the client's runtime has shut down".into())));
        Poll::Ready((self.read)(reply))
    }
}

/// The requests that have not been written. They outlast a connection.
struct RequestQueue {
    /// Received from `receiver`, and older than its contents.
    head: Option<Request>,
    receiver: mpsc::UnboundedReceiver<Request>,
}

impl RequestQueue {
    /// The size of the oldest command, or `None` once the client is dropped. Cancelling this loses nothing.
    async fn wait_for_command(&mut self) -> Option<usize> {
        if self.head.is_none() {
            self.head = self.receiver.recv().await;
        }
        self.head.as_ref().map(|(command, _)| command.len())
    }

    /// Removes the oldest request, unless its command is over `command_bytes_max`.
    fn pop_request(&mut self, command_bytes_max: usize) -> Option<Request> {
        if self.head.is_none() {
            self.head = self.receiver.try_recv().ok();
        }
        self.head.take_if(|(command, _)| command.len() <= command_bytes_max)
    }
}

async fn run_pipeline(connector: Arc<Connector>, connection: Connection, mut requests: RequestQueue) {
    serve_connection(&connector, connection, &mut requests).await;
    while requests.wait_for_command().await.is_some() {
        match connector.connect().await {
            Ok(connection) => serve_connection(&connector, connection, &mut requests).await,
            Err(error) => {
                let queued = (0..=requests.receiver.len()).map_while(|_| requests.pop_request(usize::MAX));
                fail_callers(queued.map(|(_, caller)| caller), &error);
            }
        }
    }
}

/// Uses one connection until it ends. What remains in `requests` waits for the next.
async fn serve_connection(
    connector: &Connector,
    Connection { mut reader, mut writer }: Connection,
    requests: &mut RequestQueue,
) {
    let in_flight = InFlight::default();
    let writing = async {
        // The reader continues after a failed write: the server may have sent an error before it closed.
        let _ = write_commands(&mut writer, requests, &in_flight).await;
        pending().await
    };
    let Err(error) = tokio::select! {
        biased;
        ended = read_replies(&mut reader, &in_flight, connector) => ended,
        never = writing => never,
    };
    fail_callers(in_flight.lock_callers().drain(..), &error);
}

/// The callers whose commands have been written, oldest first. Only one task locks it.
#[derive(Default)]
struct InFlight {
    callers: Mutex<VecDeque<Caller>>,
    caller_added: Notify,
    emptied: Notify,
}

impl InFlight {
    fn lock_callers(&self) -> MutexGuard<'_, VecDeque<Caller>> {
        self.callers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn wait_until_empty(&self) {
        while !self.lock_callers().is_empty() {
            self.emptied.notified().await;
        }
    }
}

/// The server closes the connection on a command over its size limit, which the client does not know. So a command that
/// is larger than any that this connection has carried is the only one in flight, and no other call can fail with it.
async fn write_commands(writer: &mut Writer, requests: &mut RequestQueue, in_flight: &InFlight) -> Result<()> {
    let mut accepted_bytes_max = ALWAYS_ACCEPTED_BYTES;
    while let Some(command_bytes) = requests.wait_for_command().await {
        let is_isolated = command_bytes > accepted_bytes_max;
        if is_isolated {
            in_flight.wait_until_empty().await;
        }
        let (mut output, caller) = requests.pop_request(command_bytes).expect("a command of this size is queued");
        in_flight.lock_callers().push_back(caller);
        in_flight.caller_added.notify_one();
        if is_isolated {
            writer.write(&output).await?;
            in_flight.wait_until_empty().await;
            accepted_bytes_max = command_bytes;
            continue;
        }
        // Tasks woken by the same batch of replies are about to queue their next commands.
        tokio::task::yield_now().await;
        {
            let mut callers = in_flight.lock_callers();
            while output.len() < WRITE_BYTES
                && let Some((command, caller)) = requests.pop_request(accepted_bytes_max)
            {
                output.extend_from_slice(&command);
                callers.push_back(caller);
            }
        }
        writer.write(&output).await?;
    }
    writer.finish().await
}

async fn read_replies(reader: &mut Reader, in_flight: &InFlight, connector: &Connector) -> Result<Infallible> {
    loop {
        let silence = async {
            while in_flight.lock_callers().is_empty() {
                in_flight.caller_added.notified().await;
            }
            tokio::time::sleep(connector.timeout).await;
        };
        tokio::select! {
            biased;
            filled = reader.fill() => filled?,
            () = silence => return Err(connector.silence()),
        }
        let mut callers = in_flight.lock_callers();
        while let Some(reply) = reader.decoder.next()? {
            let caller = callers.pop_front().ok_or_else(|| expected("nothing"))?;
            let is_closing = matches!(&reply, Reply::Refused(Error::Invalid(text)) if text == OVERSIZED_REQUEST_ERROR);
            // The caller may have stopped waiting.
            let _ = caller.send(reply.accepted());
            if is_closing {
                return Err(Error::Interrupted("the server closed it after an oversized request".into()));
            }
        }
        if callers.is_empty() {
            in_flight.emptied.notify_one();
        }
    }
}

fn fail_callers(callers: impl Iterator<Item = Caller>, error: &Error) {
    for caller in callers {
        let _ = caller.send(Err(error.clone()));
    }
}
