//! New settings for a running server.

use super::{ControlCommand, Server};
use crate::access::{Policy, PolicyError};
use crate::config::{Config, Invalid};

/// What came of [`Server::reload`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Reloaded {
    /// The settings that changed, as `section.key`.
    pub changed: Vec<String>,
    /// The settings that differ, and stay as they were until a restart.
    pub need_restart: Vec<String>,
    /// How many connections lost a role, and are being closed.
    pub withdrawn: usize,
}

/// Why a reload changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReloadError {
    /// A setting is out of range, or unsafe together with those that only a restart changes.
    #[error(transparent)]
    Config(#[from] Invalid),
    /// A token, certificate or key cannot be used.
    #[error(transparent)]
    Credentials(#[from] PolicyError),
}

impl Server {
    /// Takes up new limits, tokens and certificates, reading their files again. Connections that lose a role are closed.
    pub fn reload(&mut self, wanted: &Config) -> Result<Reloaded, ReloadError> {
        let next = self.config.reloaded(wanted);
        next.check()?;
        let withdrawn = self.gate.replace(Policy::load(&next)?);
        self.run_command(ControlCommand::Reconfigure(next.clone().into()), None);
        let previous = std::mem::replace(&mut self.config, next);
        Ok(Reloaded {
            changed: previous.keys_that_differ(&self.config),
            need_restart: self.config.keys_that_differ(wanted),
            withdrawn,
        })
    }
}
