//! The `zizq` crate, unchanged, against our binary. Every test runs once in each format.

/// Makes a test in each format out of every `async fn NAME(&Client)` that is listed.
macro_rules! in_both_formats {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn json() {
                crate::official::run(zizq::Format::Json, super::$test);
            }

            #[test]
            fn messagepack() {
                crate::official::run(zizq::Format::MessagePack, super::$test);
            }
        }
    )*};
}

mod client;
mod features;
mod worker;

use std::time::Duration;

use futures_lite::StreamExt;
use serde::{Deserialize, Serialize};
use zizq::{Client, Format, Job, JobKind, TakeStream};

use crate::support::{Setup, WAIT_TIMEOUT};

type Outcome = Result<(), zizq::ZizqError>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JobKind)]
#[zizq(name = "email", queue = "mail")]
struct Email {
    to: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JobKind)]
#[zizq(name = "push", queue = "pushes", priority = 5)]
struct Push {
    ids: Vec<u64>,
}

fn email(to: impl ToString) -> Email {
    Email { to: to.to_string() }
}

fn run(format: Format, test: impl AsyncFnOnce(&Client) -> Outcome) {
    let server = Setup::new().set("http.allow_reset", true).start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::builder().url(server.http_url()).format(format).build().unwrap();
        tokio::time::timeout(WAIT_TIMEOUT, test(&client)).await.expect("the test ran out of time").unwrap();
    });
}

async fn next(stream: &mut TakeStream) -> Job {
    stream.next().await.expect("the stream has ended").unwrap()
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
