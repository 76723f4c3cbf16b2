//! The text protocol: bytes to requests and commands, and replies to bytes. Nothing here holds broker state.

mod command;
mod command_table;
mod delivery;
mod parser;
mod reply;
mod request;
mod shortcut;
mod verb;

pub use command::{Command, Decoded, Operation};
pub use command_table::describe_commands;
pub use delivery::Envelope;
pub use parser::{FrameError, Parser};
pub use reply::{Dialect, Refusal, Reply, put_bulk, put_header, put_map_header};
pub use request::{Arguments, Framing, OwnedRequest, Request};
pub use shortcut::take_shortcuts;
pub use verb::Verb;
