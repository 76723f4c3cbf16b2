//! The life of an HTTP connection: find its version, let hyper serve it, and close it when it is idle or we stop.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;

use super::activity::Activity;
use super::service::Service;
use super::wire::Wire;
use crate::job_ops::Jobs;
use crate::net::{IncomingConnection, Transport, cut_off_if_vanished};
use crate::protocol::Dialect;
use crate::service::session::Session;
use crate::shard::Core;

/// Room for the longest path and query, 64 KiB, beside ordinary headers.
const HEAD_BYTES_MAX: u32 = 96 * 1024;
/// As many as Zizq's Node client will use.
const HTTP2_STREAMS_MAX: u32 = 1024;
const HTTP2_FRAME_BYTES_MAX: u32 = 256 * 1024;
/// How long a closing connection has for a request that was already on its way.
const LAST_CALL: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_secs(2);

/// Serves a connection until it closes.
pub async fn serve(core: Core, incoming: IncomingConnection) {
    let Some(transport) = Transport::open(&core, incoming.link, incoming.service).await.map(Rc::new) else { return };
    // Through a session, the core counts the connection and tells it to stop.
    let session = core.open_session(Dialect::default());
    let (jobs, config) = (Jobs::new(core.clone()), core.get_config().http.clone());
    let service = Rc::new(Service {
        core: core.clone(),
        transport: transport.clone(),
        jobs,
        config,
        activity: Activity::default(),
    });
    let connection = Connection { service, session: &session };

    let served = async {
        let (activity, memory) = (connection.service.activity.clone(), core.get_memory().clone());
        connection.speak(Wire::new(transport.clone(), activity, memory)).await;
        transport.end_output();
        transport.drain().or(core.sleep(LINGER)).or(connection.stopping()).await;
    };
    let given_up = session.wait_until(|state| state.is_broken.then_some(())).or(transport.until_dismissed(&core));
    served.or(given_up).or(cut_off_if_vanished(&core, transport.as_fd())).await;
    core.close_session(&session);
    drop(incoming.guard);
}

struct Connection<'a> {
    service: Rc<Service>,
    session: &'a Session,
}

impl Connection<'_> {
    async fn speak(&self, mut wire: Wire) {
        let Some(is_http2) = self.until_unwanted(wire.is_http2()).await else { return };
        let service = self.service.clone();
        let respond = service_fn(move |request| {
            let service = service.clone();
            async move { Ok::<_, Infallible>(service.respond(request).await) }
        });
        if is_http2 {
            let mut builder = http2::Builder::new(Spawner(self.service.core.clone()));
            builder.max_concurrent_streams(HTTP2_STREAMS_MAX).max_frame_size(HTTP2_FRAME_BYTES_MAX);
            let served = builder.max_header_list_size(HEAD_BYTES_MAX).serve_connection(wire, respond);
            self.run(served, http2::Connection::graceful_shutdown).boxed_local().await;
        } else {
            // hyper's own timeout would set a timer for every request.
            let mut builder = http1::Builder::new();
            builder.header_read_timeout(None).max_header_size(HEAD_BYTES_MAX as usize).half_close(true);
            let served = self.run(builder.serve_connection(wire, respond), http1::Connection::graceful_shutdown);
            served.or(self.wait_for_worker_disconnect()).await;
        }
    }

    /// With `half_close`, hyper does not read during a response, but a take stream must end as soon as its client closes.
    async fn wait_for_worker_disconnect(&self) {
        self.service.activity.wait_for_take_stream().await;
        self.service.transport.drain().await;
    }

    /// Runs hyper's side of the connection. `wind_down` has it finish the requests that it has begun, and close.
    async fn run<F: Future<Output = hyper::Result<()>>>(&self, served: F, wind_down: fn(Pin<&mut F>)) {
        let mut served = pin!(served);
        match self.until_unwanted(served.as_mut()).await {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::debug!(%error, "an HTTP connection failed"),
            None => {
                wind_down(served.as_mut());
                let Service { core, activity, .. } = &*self.service;
                activity.close();
                async { drop(served.await) }.or(activity.idle_for(core, LAST_CALL)).await;
            }
        }
    }

    /// Runs `work`, unless the connection goes idle or the server stops first.
    async fn until_unwanted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let Service { core, activity, config, .. } = &*self.service;
        let unwanted = async {
            self.stopping().or(activity.idle_for(core, config.idle_timeout)).await;
            None
        };
        async { Some(work.await) }.or(unwanted).await
    }

    async fn stopping(&self) {
        self.session.wait_until(|state| state.is_stopping.then_some(())).await;
    }
}

/// Runs each HTTP/2 stream as a task on the connection's core.
#[derive(Clone)]
struct Spawner(Core);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, stream: F) {
        self.0.spawn_task(stream);
    }
}
