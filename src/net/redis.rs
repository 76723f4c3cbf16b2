//! Redis's commands about the connection and the server.

use super::authentication::Authenticator;
use super::responder::Responder;
use crate::protocol::{
    Dialect, Framing, OwnedRequest, Refusal, Reply, Verb, describe_commands, put_bulk, put_map_header,
};

const CLIENT_NAME_BYTES_MAX: usize = 1024;

#[derive(Default)]
pub struct RedisSession {
    /// Set by `CLIENT SETNAME`.
    pub client_name: Option<Box<[u8]>>,
    /// Assigned on first use, since a migration changes the session id.
    client_id: Option<u64>,
}

impl RedisSession {
    pub fn run_command(
        &mut self,
        responder: Responder<'_>,
        request: &OwnedRequest,
        is_subscribed: bool,
    ) -> Result<(), Refusal> {
        let arguments: Vec<_> = request.arguments().take(4).collect();
        let has_subcommand = |name: &str| arguments[0].eq_ignore_ascii_case(name.as_bytes());
        let reply = match (request.verb, &*arguments) {
            (Verb::Ping, _) => {
                // A subscriber that uses RESP2 expects nothing but arrays.
                if is_subscribed && responder.get_dialect(Framing::Resp) == Dialect::Resp2 {
                    responder.write_with(|out| out.extend_from_slice(b"*2\r\n$4\r\npong\r\n"));
                }
                Reply::Body(arguments.first().copied().unwrap_or_default())
            }
            (Verb::Command, _) => {
                let state = &mut *responder.session.borrow_state();
                return state.output.append_with(|out| describe_commands(request.arguments(), state.dialect, out));
            }
            (Verb::Echo, [text]) => Reply::Body(text),
            (Verb::Time, []) => {
                let now = responder.core.get_shared().clock.wall();
                Reply::List(&[now.as_secs().to_string(), now.subsec_micros().to_string()])
            }
            (Verb::Select, [b"0"]) => Reply::Ok,
            (Verb::Select, [_]) => return Err(Refusal::Invalid("DB index is out of range".into())),
            (Verb::Client, [_, name]) if has_subcommand("setname") => {
                self.client_name = parse_client_name(name)?;
                Reply::Ok
            }
            (Verb::Client, [_]) if has_subcommand("getname") => {
                self.client_name.as_deref().map_or(Reply::Empty, Reply::Body)
            }
            (Verb::Client, [_]) if has_subcommand("id") => {
                Reply::Count(*self.client_id.get_or_insert(responder.session.id.to_number()))
            }
            (Verb::Client, [_, _]) if has_subcommand("no-evict") || has_subcommand("no-touch") => Reply::Ok,
            (Verb::Client, [_, _, _]) if has_subcommand("setinfo") => Reply::Ok,
            (Verb::Client, [_, ..]) => return Err(Refusal::InvalidSubcommand(Verb::Client.name())),
            (Verb::Echo | Verb::Select | Verb::Client, _) => {
                return Err(Refusal::WrongArgumentCount(request.verb.name()));
            }
            _ => return Err(Refusal::UnknownCommand),
        };
        responder.write_reply(reply, Framing::Resp);
        Ok(())
    }

    pub fn run_hello(
        &mut self,
        responder: Responder<'_>,
        authenticator: &mut Authenticator,
        request: &OwnedRequest,
    ) -> Result<(), Refusal> {
        let (mut options, mut token, mut client_name) = (request.arguments().skip(1), None, None);
        while let Some(option) = options.next() {
            let syntax_error = || Refusal::Need("AUTH USER TOKEN or SETNAME NAME after the protocol version");
            match &*option.to_ascii_lowercase() {
                b"auth" => token = Some(options.nth(1).ok_or_else(syntax_error)?),
                b"setname" => client_name = Some(parse_client_name(options.next().ok_or_else(syntax_error)?)?),
                _ => return Err(syntax_error()),
            }
        }
        if !authenticator.authorize_hello(responder, token) {
            return Ok(());
        }
        let state = &mut *responder.session.borrow_state();
        let dialect = match request.arguments().next() {
            None => state.dialect,
            Some(b"2") => Dialect::Resp2,
            Some(b"3") => Dialect::Resp3,
            Some(_) => {
                state.output.append_with(|out| out.extend_from_slice(b"-NOPROTO unsupported protocol version\r\n"));
                return Ok(());
            }
        };
        state.dialect = dialect;
        if let Some(client_name) = client_name {
            self.client_name = client_name;
        }
        let fields = [
            ("server", Reply::Body(b"ringpost")),
            ("version", Reply::Body(env!("CARGO_PKG_VERSION").as_bytes())),
            ("proto", Reply::Count(if dialect == Dialect::Resp3 { 3 } else { 2 })),
            ("id", Reply::Count(*self.client_id.get_or_insert(responder.session.id.to_number()))),
            ("mode", Reply::Body(b"standalone")),
            ("role", Reply::Body(b"master")),
            ("modules", Reply::List(&[])),
        ];
        state.output.append_with(|out| {
            put_map_header(out, dialect, fields.len());
            for (name, value) in fields {
                put_bulk(out, name.as_bytes());
                value.encode(dialect, out);
            }
        });
        Ok(())
    }
}

/// An empty `name` removes the connection's name.
fn parse_client_name(name: &[u8]) -> Result<Option<Box<[u8]>>, Refusal> {
    if name.len() > CLIENT_NAME_BYTES_MAX {
        return Err(Refusal::Invalid(format!("invalid client name: the limit is {CLIENT_NAME_BYTES_MAX} bytes")));
    }
    Ok((!name.is_empty()).then(|| name.into()))
}
