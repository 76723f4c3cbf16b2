//! Progress on standard error. It shows only on a terminal, and is gone once it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar if the total is known, and otherwise a running count.
pub fn bytes(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} ({eta} left)"),
        None => (ProgressBar::no_length(), "{spinner} {msg} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

pub fn items(total: usize) -> ProgressBar {
    ProgressBar::new(total as u64).with_finish(ProgressFinish::AndClear)
}

pub async fn with_spinner<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    work.await
}
