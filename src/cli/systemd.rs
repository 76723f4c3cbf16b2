//! What the server tells systemd. Outside a `Type=notify` unit, none of it is sent.

use std::time::Duration;

use sd_notify::NotifyState;

/// Asks for `time` more to start or stop in.
pub(super) fn still_busy(status: &str, time: Duration) {
    let micros = time.as_micros().try_into().unwrap_or(u32::MAX);
    notify(&[NotifyState::Status(status), NotifyState::ExtendTimeoutUsec(micros)]);
}

pub(super) fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// How often to say [`alive`], if there is a watchdog: often enough that one late answer does no harm.
pub(super) fn watchdog_period() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
}

pub(super) fn alive() {
    notify(&[NotifyState::Watchdog]);
}

pub(super) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
