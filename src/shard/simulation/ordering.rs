//! The ordering guarantee: once any client has observed the effect of a command, every earlier command of the same
//! connection has taken effect, and a subscriber receives one publisher's messages in order across topics.
//!
//! Each writer pipelines a known script over queues and topics on all shards. A queue's length, or a delivery, then
//! proves how far that script has got, and every later read is checked against that.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::client::{Client, OwnedCommand};
use super::{Cluster, World, seeds};
use crate::config::SyncMode;
use crate::mutation::{ACTIVE_MUTATION, Mutation};
use crate::name::Name;
use crate::pattern::Pattern;
use crate::protocol::Operation;
use crate::service::queue::QueueMessage;
use crate::shard::Core;
use crate::topic::Interest;

const WRITER_COUNT: usize = 2;
const NAME_COUNT: usize = 5;
const SCRIPT_LENGTH: usize = 60;
/// Two such replies suspend a shard batch.
const LARGE_BODY_BYTES: usize = 140_000;
const LARGE_MESSAGE_COUNT: usize = 6;

struct Script {
    prefix: String,
    commands: Vec<OwnedCommand>,
    /// How many of the first commands some client has proof of.
    observed_count: Cell<usize>,
}

impl Script {
    fn generate_script(writer_index: usize, random: &mut fastrand::Rng) -> Self {
        let (prefix, mut large_messages) = (format!("w{writer_index}"), 0..LARGE_MESSAGE_COUNT);
        let generate_command = |index: usize| match (random.usize(..8), random.usize(..NAME_COUNT)) {
            (0, _) if large_messages.next().is_some() => (Operation::Recv, format!("{prefix}.large"), String::new()),
            (..3, name_index) => (Operation::Publish, format!("{prefix}.t{name_index}"), index.to_string()),
            (_, name_index) => (Operation::Send, format!("{prefix}.q{name_index}"), index.to_string()),
        };
        Self { commands: (0..SCRIPT_LENGTH).map(generate_command).collect(), prefix, observed_count: 0.into() }
    }

    /// The queues that the script adds to. The last is bound to its first topic.
    fn list_queues(&self) -> Vec<String> {
        let plain_queues = (0..NAME_COUNT).map(|index| format!("{}.q{index}", self.prefix));
        plain_queues.chain([format!("{}.bound", self.prefix)]).collect()
    }

    /// The indexes of the commands that add a message to `queue`.
    fn list_additions(&self, queue: &str) -> Vec<usize> {
        let name = queue.replace("bound", "t0");
        (0..SCRIPT_LENGTH).filter(|&index| self.commands[index].1 == name).collect()
    }

    fn list_publishes(&self) -> Vec<usize> {
        (0..SCRIPT_LENGTH).filter(|&index| self.commands[index].0 == Operation::Publish).collect()
    }
}

struct Scenario {
    cores: Vec<Core>,
    scripts: Vec<Script>,
    random: RefCell<fastrand::Rng>,
    violations: RefCell<Vec<String>>,
}

impl Scenario {
    fn connect_client(&self) -> Client {
        Client::new(self.random.borrow_mut().choice(&self.cores).unwrap())
    }

    async fn create_queues(self: Rc<Self>) {
        let core = &self.cores[0];
        for script @ Script { prefix, .. } in &self.scripts {
            let create = |queue| (Operation::Create, queue, String::new());
            let fill = |_| (Operation::Send, format!("{prefix}.large"), "x".repeat(LARGE_BODY_BYTES));
            let commands = script.list_queues().into_iter().map(create).chain((0..LARGE_MESSAGE_COUNT).map(fill));
            Client::new(core).run_commands(&commands.collect::<Vec<_>>()).await;

            let queue = Name::new(format!("{prefix}.bound").as_bytes()).unwrap();
            let (owner, glob) = (core.get_layout().owner_of(queue.as_bytes()), format!("{prefix}.t0"));
            let bind =
                |reply| QueueMessage::SetBinding { queue, glob: Pattern::glob(&glob).unwrap(), is_bound: true, reply };
            core.call_shard(owner, bind).await.unwrap();
            core.await_barrier(owner).await;
        }
    }

    async fn run_writer(self: Rc<Self>, writer_index: usize) {
        let (mut client, mut remaining) = (self.connect_client(), &self.scripts[writer_index].commands[..]);
        while !remaining.is_empty() {
            let pipeline_length = self.random.borrow_mut().usize(1..=remaining.len().min(16));
            let pipeline = remaining.split_off(..pipeline_length).unwrap();
            client.execute_commands(pipeline).await;
        }
    }

    /// Reads the lengths of `queues` in one pipeline, and checks them. Returns the index of the first command that
    /// they show not to have taken effect.
    async fn check_lengths(&self, client: &mut Client, script: &Script, queues: &[String]) -> usize {
        let (mut observed_count, mut first_missing_index) = (script.observed_count.get(), SCRIPT_LENGTH);
        let commands: Vec<_> = queues.iter().map(|queue| (Operation::Len, queue.clone(), String::new())).collect();
        for (queue, reply) in queues.iter().zip(client.run_commands(&commands).await.lines()) {
            let (length, additions) = (reply[1..].parse::<usize>().unwrap(), script.list_additions(queue));
            let missing_index = additions.get(length).copied().unwrap_or(SCRIPT_LENGTH);
            if missing_index < observed_count {
                let violation = format!("{queue} lacks command {missing_index}, with {observed_count} observed");
                self.violations.borrow_mut().push(violation);
            }
            first_missing_index = first_missing_index.min(missing_index);
            observed_count = observed_count.max(additions[..length].last().map_or(0, |index| index + 1));
        }
        script.observed_count.update(|count| count.max(observed_count));
        first_missing_index
    }

    async fn run_reader(self: Rc<Self>, writer_index: usize) {
        let (mut client, script) = (self.connect_client(), &self.scripts[writer_index]);
        for _ in 0..40 {
            let mut queues = script.list_queues();
            self.random.borrow_mut().shuffle(&mut queues);
            queues.truncate(self.random.borrow_mut().usize(1..=3));
            self.check_lengths(&mut client, script, &queues).await;
            self.cores[0].yield_now().await;
        }
    }

    /// Subscribes while the writer runs. It must then receive, in order, every message that was yet to be published.
    async fn run_subscriber(self: Rc<Self>, writer_index: usize, uses_pattern: bool) {
        let (subscriber, mut reader, script) =
            (self.connect_client(), self.connect_client(), &self.scripts[writer_index]);
        if uses_pattern {
            subscriber.subscribe_to(Interest::Pattern(Pattern::glob(&format!("{}.*", script.prefix)).unwrap())).await;
        } else {
            let create_topic = |index| Name::new(format!("{}.t{index}", script.prefix).as_bytes()).unwrap();
            join_all((0..NAME_COUNT).map(|index| subscriber.subscribe_to(Interest::Topic(create_topic(index))))).await;
        }
        let first_missing_index = self.check_lengths(&mut reader, script, &script.list_queues()).await;
        let mut expected = script.list_publishes().into_iter().filter(|&index| index > first_missing_index).peekable();
        while expected.peek().is_some() {
            subscriber.session.wait_until(|state| (state.output.len() > 0).then_some(())).await;
            for delivery in subscriber.take_output().lines() {
                let index: usize = delivery.split_once(':').unwrap().1.parse().unwrap();
                if index > first_missing_index && expected.next() != Some(index) {
                    self.violations.borrow_mut().push(format!("{delivery} is out of order"));
                }
                script.observed_count.update(|count| count.max(index + 1));
            }
            self.check_lengths(&mut reader, script, &script.list_queues()).await;
        }
    }
}

fn run_scenario(cluster: &mut Cluster<'_>) -> Vec<String> {
    let mut random = cluster.random.fork();
    let scripts = (0..WRITER_COUNT).map(|index| Script::generate_script(index, &mut random)).collect();
    let (cores, violations) = (cluster.cores.clone(), RefCell::default());
    let scenario = Rc::new(Scenario { cores, scripts, random: random.into(), violations });
    cluster.finish(scenario.clone().create_queues());

    let mut results = Vec::new();
    for index in 0..WRITER_COUNT {
        results.push(cluster.spawn(scenario.clone().run_writer(index)));
        results.extend([(); 3].map(|()| cluster.spawn(scenario.clone().run_reader(index))));
        results
            .extend([false, true].map(|is_pattern| cluster.spawn(scenario.clone().run_subscriber(index, is_pattern))));
    }
    // One shard at a time is descheduled, which delays its messages.
    for _ in 0..60 {
        cluster.descheduled = Some(cluster.random.usize(..=cluster.cores.len()));
        (0..cluster.random.usize(..100)).for_each(|_| _ = cluster.step());
    }
    cluster.descheduled = None;
    cluster.settle();
    let mut violations = scenario.violations.take();
    violations.extend(results.iter().any(|it| it.borrow().is_none()).then(|| "a client never finished".to_owned()));
    violations
}

fn find_violations(seed: u64, mutation: Option<Mutation>) -> Vec<String> {
    ACTIVE_MUTATION.set(mutation);
    let mut world = World::new(seed);
    (world.config.server.cores, world.config.server.mailbox_capacity) =
        (world.random.usize(2..=4), world.random.usize(1..=4));
    world.config.storage.sync = if world.random.bool() { SyncMode::Always } else { SyncMode::Interval };
    world.config.storage.checkpoint_garbage = 1 << 30;
    world.run_server(run_scenario).unwrap()
}

#[test]
fn commands_of_one_connection_take_effect_in_order() {
    seeds().for_each(|seed| assert_eq!(find_violations(seed, None), [""; 0], "seed {seed}"));
}

#[test]
fn ordering_check_fails_without_any_part_of_the_mechanism() {
    for mutation in [Mutation::SkipTotalOrder, Mutation::SuspendAnywhere, Mutation::IgnoreOrderedMessages] {
        let is_out_of_order =
            |seed| find_violations(seed, Some(mutation)).iter().any(|it| it.contains("lacks command"));
        assert!((0..60).any(is_out_of_order), "{mutation:?}");
    }
}
