//! A program that uses only the `client` feature, with the server that its argument names.

use ringpost::client::{NewJob, Result};
use ringpost::{Client, Router, Worker};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap()).await?;
    client.enqueue(&NewJob::new("mail", "greet", "Ada")?).await?;

    let replies = client.clone();
    let router = Router::new().route("greet", move |name: String, _| {
        let sent = replies.send("greetings", format!("Hello, {name}"));
        async { Ok(sent.await?) }
    });
    tokio::spawn(Worker::new(&client, router).run());

    let greeting = client.poll_timeout("greetings", std::time::Duration::from_secs(60)).await?;
    assert_eq!(greeting.unwrap(), b"Hello, Ada");
    Ok(())
}
