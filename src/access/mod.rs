//! Who may do what.
//!
//! A [`Policy`] maps tokens and certificates to [`Roles`]. The [`Gate`] gives each connection a [`Pass`], which holds
//! what it has shown. `rules` says what each command and route needs, and [`Roles::permit`] is the only judge.

mod gate;
mod policy;
mod roles;
mod rules;

pub use gate::{Gate, Pass};
#[cfg(feature = "cli")]
pub use policy::token_lines;
pub use policy::{Policy, PolicyError};
pub use roles::{Denied, Need, Roles};
