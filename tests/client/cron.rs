use ringpost::client::{Entry, Error, Schedule};

use crate::support::WAIT_TIMEOUT;
use crate::{number, numbered, start};

#[tokio::test]
async fn a_schedule_is_registered_paused_and_deleted_whole_or_by_entry() {
    let (_server, client) = start().await;
    let cron = client.cron("night shift");
    let schedule = Schedule::new()
        .timezone("Europe/London")
        .entry(Entry::new("report", "0 2 1 1 *", numbered(1)))
        .entry(Entry::new("sweep", "0 3 1 1 *", numbered(2)).timezone("Asia/Tokyo"));
    let registered = cron.register(&schedule).await.unwrap();
    assert_eq!(registered.timezone.as_deref(), Some("Europe/London"));
    assert_eq!(registered.entries[1].timezone.as_deref(), Some("Asia/Tokyo"));

    assert!(cron.pause().await.unwrap().paused);
    assert!(cron.entry("sweep").pause().await.unwrap().paused);
    let again = cron.register(&schedule).await.unwrap();
    assert_eq!([again.paused, again.entries[0].paused, again.entries[1].paused], [true, false, true]);
    assert_eq!(again.entries[0].next_enqueue_at.unwrap(), registered.entries[0].next_enqueue_at.unwrap());
    assert!(!cron.resume().await.unwrap().paused);
    assert!(!cron.entry("sweep").resume().await.unwrap().paused);

    assert_eq!(cron.entry("report").get().await.unwrap().expression, "0 2 1 1 *");
    cron.entry("report").delete().await.unwrap();
    assert!(matches!(cron.entry("report").get().await, Err(Error::NotFound(_))));
    assert_eq!(client.cron_groups().await.unwrap(), ["night shift"]);
    cron.delete().await.unwrap();
    assert!(matches!(cron.get().await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn an_entry_enqueues_its_job() {
    let (_server, client) = start().await;
    let cron = client.cron("g");
    assert!(matches!(cron.register_entry(&Entry::new("e", "often", numbered(5))).await, Err(Error::Invalid(_))));
    cron.register_entry(&Entry::new("e", "* * * * * *", numbered(5))).await.unwrap();

    assert_eq!(number(&client.consumer(["q"]).unwrap().take(1, WAIT_TIMEOUT).await.unwrap()[0]), 5);
    assert!(cron.entry("e").get().await.unwrap().last_enqueue_at.is_some());
    assert_eq!(client.delete_cron_groups().await, Ok(1));
}
