//! The event loop on both backends, without a shard.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;

use super::reactor::Registration;
use super::{BackendSelector, Executor, IterationResult};
use crate::config::IoBackend;

/// Only distinguishes a lost wake-up from a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(60);

fn run_on_each_backend(test: impl Fn(&Executor) + Sync) {
    for backend in [IoBackend::IoUring, IoBackend::Epoll] {
        let run_test = || test(&Executor::new(None, &BackendSelector::new(backend, 1)).unwrap());
        std::thread::scope(|scope| drop(scope.spawn(run_test)));
    }
}

/// Runs `future` to completion without spinning, with no deadline other than `TIMEOUT`.
fn run_task(executor: &Executor, future: impl Future<Output = ()> + 'static) {
    let (is_complete, deadline) = (Rc::new(Cell::new(false)), Instant::now() + TIMEOUT);
    let task_is_complete = is_complete.clone();
    let task = async move {
        future.await;
        task_is_complete.set(true);
    };
    let mut new_tasks = vec![task.boxed_local()];
    executor.run(Duration::ZERO, |_| {
        assert!(Instant::now() < deadline, "the task was not woken within {TIMEOUT:?}");
        let iteration = IterationResult {
            has_received_messages: false,
            new_tasks: std::mem::take(&mut new_tasks),
            deadline: Some(deadline),
        };
        (!is_complete.get()).then_some(iteration)
    });
}

#[test]
fn wakes_from_another_thread_are_never_lost() {
    run_on_each_backend(|executor| {
        let ((request_sender, requests), (response_sender, responses)) = (flume::bounded(1), flume::bounded(1));
        let echo_thread = std::thread::spawn(move || requests.iter().try_for_each(|it| response_sender.send(it)));
        run_task(executor, async move {
            for sequence_number in 0..5000 {
                request_sender.send(sequence_number).unwrap();
                assert_eq!(responses.recv_async().await, Ok(sequence_number));
            }
        });
        echo_thread.join().unwrap().unwrap();
    });
}

#[test]
fn a_sub_millisecond_deadline_preempts_a_later_one_without_busy_polling() {
    run_on_each_backend(|executor| {
        let start = Instant::now();
        assert!(executor.reactor.timer.set_deadline(Some(start + TIMEOUT)));
        for _ in 0..20 {
            let (deadline, mut turn_count) = (Instant::now() + Duration::from_micros(500), 0);
            executor.run(Duration::ZERO, |_| {
                turn_count += 1;
                (Instant::now() < deadline).then(|| IterationResult {
                    has_received_messages: false,
                    new_tasks: vec![],
                    deadline: Some(deadline),
                })
            });
            // Two turns precede a wait, which a stale expiration can end once.
            assert!(turn_count <= 5, "{turn_count} turns for one deadline");
        }
        assert!(start.elapsed() < TIMEOUT);
    });
}

#[test]
fn a_deferred_write_resumes_after_those_ahead_of_it_have_closed() {
    const LENGTH: usize = 1 << 30;
    run_on_each_backend(|executor| {
        run_task(executor, async {
            let (socket, _peer) = UnixStream::pair().unwrap();
            for _ in 0..10 {
                let closed = Registration::new(socket.as_fd());
                closed.record_write(LENGTH);
                assert!(closed.poll_write_budget(&Context::from_waker(Waker::noop()), LENGTH).is_pending());
                closed.deregister(socket.as_fd());
            }
            let registration = Registration::new(socket.as_fd());
            poll_fn(|context| registration.poll_write_budget(context, LENGTH)).await;
        });
    });
}

#[test]
fn pending_tasks_are_dropped_when_the_event_loop_ends() {
    run_on_each_backend(|executor| {
        let resource = Rc::new(());
        let task_resource = resource.clone();
        let task = async move {
            let _resource = task_resource;
            pending().await
        };
        let mut iteration =
            Some(IterationResult { has_received_messages: false, new_tasks: vec![task.boxed_local()], deadline: None });
        executor.run(Duration::ZERO, |_| iteration.take());
        assert_eq!(Rc::strong_count(&resource), 1);
    });
}
