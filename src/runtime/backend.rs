//! Selects one I/O backend for all cores of a server.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};

use super::RuntimeError;
use crate::config::IoBackend;

/// Shared by the cores while they start. No probe can replace their attempts: the memlock limit applies to all
/// processes of a user together, and may fit the rings of some cores only.
pub struct BackendSelector {
    setting: IoBackend,
    has_failure: AtomicBool,
    barrier: Barrier,
}

impl BackendSelector {
    pub fn new(setting: IoBackend, core_count: usize) -> BackendSelector {
        BackendSelector { setting, has_failure: AtomicBool::new(false), barrier: Barrier::new(core_count) }
    }

    /// Returns the calling core's io_uring driver, or `None` for epoll. Each core must call this exactly once.
    pub(super) fn select_driver<D>(
        &self,
        create_driver: impl FnOnce() -> Result<D, RuntimeError>,
    ) -> Result<Option<D>, RuntimeError> {
        match self.setting {
            IoBackend::Epoll => Ok(None),
            IoBackend::IoUring => create_driver().map(Some),
            IoBackend::Auto => {
                let driver = create_driver();
                if let Err(reason) = &driver
                    && !self.has_failure.swap(true, Ordering::Relaxed)
                {
                    tracing::warn!(%reason, "falling back to epoll");
                }
                // Orders every core's write of `has_failure` before every core's read.
                self.barrier.wait();
                Ok(driver.ok().filter(|_| !self.has_failure.load(Ordering::Relaxed)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether each of four cores selects io_uring, if only the first `driver_count` can create a driver.
    fn select_on_four_cores(driver_count: usize) -> [bool; 4] {
        let selector = &BackendSelector::new(IoBackend::Auto, 4);
        let create_driver = |index| (index < driver_count).then_some(()).ok_or(RuntimeError::LockedMemory(0));
        std::thread::scope(|scope| {
            let threads =
                [0, 1, 2, 3].map(|index| scope.spawn(move || selector.select_driver(|| create_driver(index))));
            threads.map(|thread| thread.join().unwrap().unwrap().is_some())
        })
    }

    #[test]
    fn io_uring_is_selected_only_if_every_core_has_a_driver() {
        for driver_count in 0..=4 {
            assert_eq!(select_on_four_cores(driver_count), [driver_count == 4; 4]);
        }
    }
}
