//! Queues under crashes, checked against a model.
//!
//! Each queue has one client, so it passes through a known series of states. After a crash it must be in one of them,
//! and in none earlier than the last that was promised.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::client::{self, OwnedCommand};
use super::{Cluster, Crash, SimulatedDisk, World, seeds};
use crate::config::SyncMode;
use crate::layout::CoreId;
use crate::metrics::Counter;
use crate::name::Name;
use crate::pattern::Pattern;
use crate::protocol::Operation;
use crate::service::AdminRequest;
use crate::service::queue::QueueMessage;
use crate::service::session::PolledMessage;
use crate::shard::{CheckpointCoordinator, Core};
use crate::topic::Interest;

const CLIENTS: usize = 3;
const QUEUES_PER_CLIENT: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
struct Contents {
    messages: VecDeque<String>,
    is_bound: bool,
}

/// The states of one queue since the server started, `None` being that it does not exist.
struct History {
    name: Name,
    states: Vec<Option<Contents>>,
    /// The last states that must outlast a killed process, and a power cut.
    written: usize,
    synced: usize,
}

type Histories = Rc<RefCell<Vec<History>>>;

impl History {
    fn now(&self) -> Option<Contents> {
        self.states.last().cloned().flatten()
    }

    fn push(&mut self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.now().unwrap_or_default();
        change(&mut contents);
        self.states.push(Some(contents));
    }

    /// Follows a command, and gives the reply that it should get.
    fn follow(&mut self, operation: Operation, body: &str) -> String {
        match (operation, self.now()) {
            (Operation::Send, _) => {
                self.push(|contents| contents.messages.push_back(body.into()));
                "+OK\r\n".into()
            }
            (Operation::Delete, contents) => {
                self.states.push(None);
                format!("+OK {}\r\n", contents.map_or(0, |contents| contents.messages.len()))
            }
            (_, None) => "-ERR queue not found\r\n".into(),
            (_, Some(contents)) => {
                self.push(|contents| drop(contents.messages.pop_front()));
                contents.messages.front().map_or("-ERR empty\r\n".into(), |it| format!("${}\r\n{it}\r\n", it.len()))
            }
        }
    }
}

/// Runs commands as a connection on `core` would, and gives their replies.
async fn pipeline(core: Core, commands: Vec<OwnedCommand>) -> String {
    client::Client::new(&core).run_commands(&commands).await
}

struct Client {
    cores: Vec<Core>,
    core: Core,
    disk: Arc<SimulatedDisk>,
    histories: Histories,
    random: fastrand::Rng,
}

impl Client {
    async fn run(mut self) {
        for _ in 0..self.random.usize(..12) {
            match self.random.usize(..10) {
                0 => drop(self.core.call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup)),
                1 => self.toggle_binding().await,
                2 => self.take_and_put_back().await,
                _ => self.send_pipeline().await,
            }
        }
    }

    /// Notes that all that was asked so far has been answered.
    fn hear(&self) {
        if !self.disk.has_crashed() {
            self.histories.borrow_mut().iter_mut().for_each(|history| history.written = history.states.len() - 1);
        }
    }

    async fn send_pipeline(&mut self) {
        let (mut commands, mut expected, mut promised) = (Vec::new(), String::new(), Vec::new());
        for _ in 0..self.random.usize(1..10) {
            let index = self.random.usize(..QUEUES_PER_CLIENT);
            let history = &mut self.histories.borrow_mut()[index];
            let operation = match self.random.usize(..30) {
                0 => Operation::Delete,
                1..12 => Operation::Recv,
                _ => Operation::Send,
            };
            let body = format!("{:.<1$}", self.random.u32(..), self.random.usize(..40));
            let oldest =
                history.now().and_then(|it| it.messages.front().cloned()).unwrap_or_else(|| "no message".into());
            expected += &history.follow(operation, &body);
            commands.push((operation, history.name.to_string(), body));
            promised.extend(
                (operation != Operation::Recv || expected.ends_with(&format!("{oldest}\r\n")))
                    .then_some((index, history.states.len() - 1)),
            );
        }
        assert_eq!(pipeline(self.core.clone(), commands).await, expected);
        self.hear();
        if self.core.get_config().storage.sync == SyncMode::Always && !self.disk.has_crashed() {
            promised.into_iter().for_each(|(index, state)| self.histories.borrow_mut()[index].synced = state);
        }
    }

    fn pick_queue(&mut self) -> (usize, Name, CoreId, Contents) {
        let index = self.random.usize(..QUEUES_PER_CLIENT);
        let history = &self.histories.borrow()[index];
        let owner = self.core.get_layout().owner_of(history.name.as_bytes());
        (index, history.name.clone(), owner, history.now().unwrap_or_default())
    }

    async fn toggle_binding(&mut self) {
        let (index, queue, owner, contents) = self.pick_queue();
        let (glob, is_bound) = (Pattern::glob("t.*").unwrap(), !contents.is_bound);
        self.histories.borrow_mut()[index].push(|contents| contents.is_bound = is_bound);
        assert_eq!(
            self.core.call_shard(owner, |reply| QueueMessage::SetBinding { queue, glob, is_bound, reply }).await,
            Ok(())
        );
        self.hear();
    }

    /// As a waiter does that has left, while other consumers go on.
    async fn take_and_put_back(&mut self) {
        let (index, queue, owner, mut contents) = self.pick_queue();
        let Some(message) = contents.messages.pop_front() else { return };
        let get_head = |path: crate::shard::RequestPath<'_>| {
            let table = path.queues.get_queues().table();
            table[table.find(queue.as_bytes()).unwrap()].head()
        };
        let polled = PolledMessage {
            sequence: self.cores[owner.index()].with_request_path(get_head),
            body: message.as_bytes().into(),
        };
        for _ in 0..self.random.usize(1..5) {
            let expected = self.histories.borrow_mut()[index].follow(Operation::Recv, "");
            assert_eq!(
                pipeline(self.core.clone(), vec![(Operation::Recv, queue.to_string(), String::new())]).await,
                expected
            );
        }
        self.histories.borrow_mut()[index].push(|contents| contents.messages.push_front(message));
        self.core.call_shard(owner, |reply| QueueMessage::RequeueMessage(queue, polled, reply)).await;
        self.hear();
    }
}

fn look_at(cluster: &Cluster<'_>, name: &Name) -> Option<Contents> {
    let owner = &cluster.cores[cluster.cores[0].get_layout().owner_of(name.as_bytes()).index()];
    owner.with_request_path(|path| {
        let table = path.queues.get_queues().table();
        let queue = &table[table.find(name.as_bytes())?];
        let mut packed = Vec::new();
        queue.span(queue.start(), queue.end()).copy_to(&mut packed);
        let bodies = queue.returned().map(|(_, body)| body).chain(crate::queue::unpack_all(&packed));
        let messages = bodies.map(|body| String::from_utf8(body.into()).unwrap()).collect();
        Some(Contents { messages, is_bound: !queue.bindings().is_empty() })
    })
}

/// Checks each queue against its history, and starts that afresh.
fn check_recovery(cluster: &Cluster<'_>, clients: &[Histories], crash: Crash) -> Result<(), String> {
    for histories in clients {
        for history in histories.borrow_mut().iter_mut() {
            let found = look_at(cluster, &history.name);
            let allowed = &history.states[if crash == Crash::Kill { history.written } else { history.synced }..];
            if !allowed.contains(&found) {
                return Err(format!("after {crash:?}, {} is {found:?}, and not one of {allowed:?}", history.name));
            }
            (history.states, history.written, history.synced) = (vec![found], 0, 0);
        }
    }
    Ok(())
}

/// Runs clients in rounds. Between two rounds, time sometimes passes, after which all must be synced.
fn serve_clients(cluster: &mut Cluster<'_>, clients: &[Histories], disk: &Arc<SimulatedDisk>) {
    for _ in 0..3 {
        for histories in clients {
            let (core, random) =
                (cluster.cores[cluster.random.usize(..cluster.cores.len())].clone(), cluster.random.fork());
            cluster.spawn(
                Client { cores: cluster.cores.clone(), core, disk: disk.clone(), histories: histories.clone(), random }
                    .run(),
            );
        }
        while cluster.step() {
            if cluster.random.u8(..) == 0 {
                cluster.advance(Duration::from_millis(300));
            }
        }
        if cluster.random.bool() {
            cluster.advance(cluster.cores[0].get_config().storage.sync_interval);
            cluster.settle();
            for histories in clients.iter().filter(|_| !disk.has_crashed()) {
                histories.borrow_mut().iter_mut().for_each(|history| history.synced = history.written);
            }
        }
    }
}

/// One folder through several crashes. The first comes before step `first_crash` of the disk, if that is given.
fn simulate(seed: u64, first_crash: Option<usize>, sabotage: Option<&'static str>) -> Result<(), String> {
    let mut world = World::new(seed);
    sabotage.into_iter().for_each(|ending| world.disk.ignore_syncs_of(ending));
    let history = |number| {
        let name = Name::new(format!("q{number}").as_bytes()).unwrap();
        History { name, states: vec![None], written: 0, synced: 0 }
    };
    let histories = |client| (0..QUEUES_PER_CLIENT).map(|queue| history(client * QUEUES_PER_CLIENT + queue)).collect();
    let clients: Vec<Histories> = (0..CLIENTS).map(|client| Rc::new(RefCell::new(histories(client)))).collect();

    // The worst crash since the queues were last looked at.
    let mut worst = Crash::Kill;
    let lives = if first_crash.is_some() { 2 } else { 6 };
    for life in 0..lives {
        world.config.server.cores = world.random.usize(1..=4);
        world.config.storage.sync = if world.random.bool() { SyncMode::Always } else { SyncMode::Interval };
        let steps = world.random.usize(..400);
        if life + 1 < lives {
            world.disk.crash_after(first_crash.unwrap_or(steps));
        }
        let disk = world.disk.clone();
        let live = |cluster: &mut Cluster<'_>| {
            // A crash during recovery leaves the promises as they were.
            if !disk.has_crashed() {
                check_recovery(cluster, &clients, std::mem::replace(&mut worst, Crash::Kill))?;
                serve_clients(cluster, &clients, &disk);
            }
            Ok::<(), String>(())
        };
        world.run_server(live).map_err(|error| error.to_string())??;
        let crash = if world.random.usize(..3) == 0 { Crash::Kill } else { Crash::PowerCut };
        worst = if crash == Crash::PowerCut { crash } else { worst };
        world.crash(crash);
    }
    Ok(())
}

#[test]
fn what_was_promised_outlasts_crashes_checkpoints_and_new_core_counts() {
    seeds().for_each(|seed| assert_eq!(simulate(seed, None, None), Ok(()), "seed {seed}"));
}

#[test]
fn a_crash_at_any_one_step_of_the_disk_loses_nothing_promised() {
    for (seed, step) in seeds().step_by(60).flat_map(|seed| (0..400).map(move |step| (seed, step))) {
        assert_eq!(simulate(seed, Some(step), None), Ok(()), "seed {seed}, step {step}");
    }
}

#[test]
fn the_simulation_fails_without_any_one_kind_of_sync() {
    for ending in [".log", ".checkpoint", "manifest.next", "/"] {
        assert!((0..60).any(|seed| simulate(seed, None, Some(ending)).is_err()), "nothing needs syncs of {ending}");
    }
}

/// The same command for a queue on each core.
fn on_each_core(cluster: &Cluster<'_>, operation: Operation, body: &str) -> impl Future<Output = String> + use<> {
    let layout = cluster.cores[0].get_layout();
    let names = || (0..).map(|number| Name::new(format!("q{number}").as_bytes()).unwrap());
    let name_on = |core| names().find(|name| layout.owner_of(name.as_bytes()) == core).unwrap();
    pipeline(
        cluster.cores[0].clone(),
        layout.cores().map(|core| (operation, name_on(core).to_string(), body.into())).collect(),
    )
}

fn ask(cluster: &mut Cluster<'_>, operation: Operation, body: &str) -> String {
    cluster.finish(on_each_core(cluster, operation, body))
}

#[test]
fn a_stalled_sync_holds_up_only_the_replies_that_need_it() {
    for (sync, steps) in [SyncMode::Interval, SyncMode::Always].into_iter().flat_map(|it| (0..80).map(move |n| (it, n)))
    {
        let mut world = World::new(steps);
        world.config.storage.sync = sync;
        let live = |cluster: &mut Cluster<'_>| {
            ask(cluster, Operation::Send, "a");
            // The disk stalls at each stage of a checkpoint in turn.
            let backup =
                cluster.spawn(cluster.cores[0].call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup));
            (0..steps).for_each(|_| _ = cluster.step());
            cluster.is_disk_stalled = true;
            let sent = cluster.spawn(on_each_core(cluster, Operation::Send, "b"));
            cluster.advance(Duration::from_secs(2));
            cluster.settle();
            assert_eq!(sent.borrow().is_some(), sync == SyncMode::Interval);
            assert_eq!(ask(cluster, Operation::Peek, ""), "$1\r\na\r\n".repeat(2));
            let received = cluster.spawn(on_each_core(cluster, Operation::Recv, ""));
            cluster.settle();
            assert_eq!(received.borrow().is_some(), sync == SyncMode::Interval);
            cluster.is_disk_stalled = false;
            cluster.settle();
            assert_eq!(sent.take(), Some("+OK\r\n".repeat(2)));
            assert_eq!(received.take(), Some("$1\r\na\r\n".repeat(2)));
            assert!(matches!(backup.take(), Some(Ok(_))));
        };
        world.run_server(live).unwrap();
    }
}

#[test]
fn failed_disk_confirms_no_change_until_a_checkpoint_clears_the_failure() {
    let mut world = World::new(1);
    let disk = world.disk.clone();
    let live = |cluster: &mut Cluster<'_>| {
        ask(cluster, Operation::Send, "a");
        ask(cluster, Operation::Send, "b");
        disk.set_failing(true);
        assert_eq!(ask(cluster, Operation::Create, ""), "+OK\r\n".repeat(2), "nothing had to be written");
        assert_eq!(ask(cluster, Operation::Send, "in doubt"), "-ERR disk failed\r\n".repeat(2));
        assert_eq!(ask(cluster, Operation::Send, "refused"), "-ERR disk failed\r\n".repeat(2));
        for operation in [Operation::Recv, Operation::Poll, Operation::Delete, Operation::Create] {
            assert_eq!(ask(cluster, operation, ""), "-ERR disk failed\r\n".repeat(2), "{operation:?}");
        }
        for is_failing in [true, true, false] {
            disk.set_failing(is_failing);
            cluster.advance(Duration::from_secs(10));
            cluster.settle();
        }
        assert_eq!(cluster.cores[0].with_stats(|stats| stats.get_count(Counter::Checkpoints)), 1);
        assert_eq!(ask(cluster, Operation::Send, "c"), "+OK\r\n".repeat(2));
    };
    world.run_server(live).unwrap();
    world.crash(Crash::Kill);
    let drained = world.run_server(|cluster| [(); 5].map(|()| ask(cluster, Operation::Recv, ""))).unwrap();
    assert_eq!(
        drained,
        ["$1\r\na\r\n", "$1\r\nb\r\n", "$8\r\nin doubt\r\n", "$1\r\nc\r\n", "-ERR empty\r\n"].map(|it| it.repeat(2))
    );
}

#[test]
fn later_batches_execute_while_earlier_ones_wait_for_their_fsync() {
    let live = |cluster: &mut Cluster<'_>| {
        ask(cluster, Operation::Create, "");
        cluster.is_disk_stalled = true;
        let mut client = client::Client::new(&cluster.cores[0]);
        let client = cluster.finish(async move {
            for index in 0..8 {
                client.execute_commands(&[(Operation::Send, format!("q{index}"), "m".into())]).await;
                client.execute_commands(&[(Operation::Len, format!("q{index}"), String::new())]).await;
            }
            client
        });
        cluster.settle();
        assert_eq!(client.take_output(), "");
        cluster.is_disk_stalled = false;
        cluster.settle();
        assert_eq!(client.take_output(), "+OK\r\n+1\r\n".repeat(8));
    };
    World::new(1).run_server(live).unwrap();
}

#[test]
fn blocked_poll_gets_its_message_only_after_the_fsync_of_its_removal() {
    let live = |cluster: &mut Cluster<'_>| {
        let [mut waiter, mut sender] = [0, 1].map(|index| client::Client::new(&cluster.cores[index]));
        waiter.route_batch(&[(Operation::Poll, "q".into(), String::new())]);
        cluster.settle();
        cluster.is_disk_stalled = true;
        sender.route_batch(&[(Operation::Send, "q".into(), "m".into())]);
        cluster.settle();
        assert!(waiter.session.borrow_state().poll_result.is_none());
        cluster.is_disk_stalled = false;
        cluster.settle();
        let message = waiter.session.borrow_state().poll_result.take().unwrap().unwrap().unwrap();
        assert_eq!(*message.body, *b"m");
    };
    World::new(1).run_server(live).unwrap();
}

fn bind_queue(cluster: &mut Cluster<'_>, queue: &str, glob: Pattern) {
    let queue = Name::new(queue.as_bytes()).unwrap();
    let bind = |reply| QueueMessage::SetBinding { queue, glob, is_bound: true, reply };
    cluster.finish(cluster.cores[0].call_shard(CoreId(0), bind)).unwrap();
}

#[test]
fn batch_ends_early_when_its_topics_are_tested_against_many_patterns() {
    for is_binding in [false, true] {
        let mut world = World::new(1);
        world.config.server.cores = 1;
        let admitted_count = world.run_server(|cluster| {
            let subscriber = Rc::new(client::Client::new(&cluster.cores[0]));
            // With no literal text in them, all of these must be tested against every topic.
            for glob in (0..1000).map(|number| Pattern::glob(&format!("[{number}]*[{number}]")).unwrap()) {
                let subscriber = subscriber.clone();
                match is_binding {
                    true => bind_queue(cluster, "q", glob),
                    false => cluster.finish(async move { subscriber.subscribe_to(Interest::Pattern(glob)).await }),
                }
            }
            let publish = |index: usize| (Operation::Publish, ["t", "u"][index % 2].into(), "m".into());
            client::Client::new(&cluster.cores[0]).route_batch(&(0..1000).map(publish).collect::<Vec<_>>()).0
        });
        assert!((1..100).contains(&admitted_count.unwrap()));
    }
}

#[test]
fn one_iteration_copies_a_large_message_into_only_a_few_bound_queues() {
    let mut world = World::new(1);
    world.config.server.cores = 1;
    let copy_count = world.run_server(|cluster| {
        (0..100).for_each(|index| bind_queue(cluster, &format!("q{index}"), Pattern::glob("t").unwrap()));
        let mut client = client::Client::new(&cluster.cores[0]);
        assert_eq!(client.route_batch(&[(Operation::Publish, "t".into(), "x".repeat(256 << 10))]).0, 1);
        cluster.settle();
        cluster.cores[0].with_request_path(|path| path.queues.get_queues().totals().messages)
    });
    assert!((1..10).contains(&copy_count.unwrap()));
}
