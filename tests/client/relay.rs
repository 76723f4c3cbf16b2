//! A relay on loopback between a client and the test's server, whose connections can be cut.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    pub addr: SocketAddr,
    cuts: watch::Sender<()>,
    drops_replies: watch::Sender<bool>,
    cut_trigger: CutTrigger,
}

/// Text that closes the first connection whose commands contain it.
type CutTrigger = Arc<Mutex<Option<&'static str>>>;

impl Relay {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (cuts, drops_replies) = (watch::Sender::new(()), watch::Sender::new(false));
        let cut_trigger = CutTrigger::default();
        let relay = Self {
            addr: listener.local_addr().unwrap(),
            cuts: cuts.clone(),
            drops_replies: drops_replies.clone(),
            cut_trigger: Arc::clone(&cut_trigger),
        };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_connection(
                    client,
                    server,
                    cuts.subscribe(),
                    drops_replies.subscribe(),
                    Arc::clone(&cut_trigger),
                ));
            }
        });
        relay
    }

    /// Commands still reach the server, until the next cut.
    pub fn drop_replies(&self) {
        self.drops_replies.send_replace(true);
    }

    /// Closes only the connection that next sends `text`, before the server receives it.
    pub fn cut_at_next(&self, text: &'static str) {
        *self.cut_trigger.lock().unwrap() = Some(text);
    }

    /// Closes the present connections. New ones work.
    pub fn cut(&self) {
        self.drops_replies.send_replace(false);
        self.cuts.send_replace(());
    }
}

async fn relay_connection(
    mut client: TcpStream,
    server: SocketAddr,
    mut cuts: watch::Receiver<()>,
    drops: watch::Receiver<bool>,
    cut_trigger: CutTrigger,
) {
    let mut server = TcpStream::connect(server).await.unwrap();
    let ((mut commands, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let back = async {
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = replies.read(&mut chunk).await {
            if !*drops.borrow() && to_client.write_all(&chunk[..count]).await.is_err() {
                break;
            }
        }
    };
    let forward = async {
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = commands.read(&mut chunk).await {
            let text = String::from_utf8_lossy(&chunk[..count]);
            let is_cut = cut_trigger.lock().unwrap().take_if(|trigger| text.contains(*trigger)).is_some();
            if is_cut || to_server.write_all(&chunk[..count]).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        _ = cuts.changed() => {}
        () = forward => {}
        () = back => {}
    }
}
