//! Runs calls that block, such as an fsync, on a thread that has no event loop.

pub type BlockingTask = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct BlockingWorker(flume::Sender<BlockingTask>);

impl BlockingWorker {
    /// Also returns the tasks, which a thread must run in order.
    pub fn new() -> (Self, flume::Receiver<BlockingTask>) {
        let (sender, tasks) = flume::bounded(1);
        (Self(sender), tasks)
    }

    pub async fn run_task<R: Send + 'static>(&self, task: impl FnOnce() -> R + Send + 'static) -> R {
        let (sender, result) = flume::bounded(1);
        // A queued task waits in this future, and so is dropped if its caller is.
        self.0.send_async(Box::new(move || drop(sender.send(task())))).await.expect("a worker outlives its shard");
        result.recv_async().await.expect("the worker's thread has panicked")
    }
}
