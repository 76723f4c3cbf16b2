//! The reply to Redis's `COMMAND`, generated from the table of verbs.

use super::{Arguments, Dialect, Refusal, Reply, Verb, put_bulk, put_header, put_map_header};

/// Appends the reply to `COMMAND` with `arguments` to `out`.
pub fn describe_commands(mut arguments: Arguments<'_>, dialect: Dialect, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let subcommand = arguments.next().unwrap_or(b"info").to_ascii_lowercase();
    let has_names = !arguments.is_empty();
    let mut verbs: Vec<_> = match has_names {
        true => arguments.map(Verb::from_word).collect(),
        false => Verb::ALL.iter().copied().filter(|&verb| verb != Verb::Unknown).collect(),
    };
    match (&*subcommand, has_names) {
        (b"count", false) => Reply::Count(verbs.len() as u64).encode(dialect, out),
        (b"list", false) => {
            put_header(out, b'*', verbs.len() as u64);
            verbs.iter().for_each(|verb| put_bulk(out, verb.name().as_bytes()));
        }
        (b"info", _) => {
            put_header(out, b'*', verbs.len() as u64);
            verbs.iter().for_each(|&verb| put_info(verb, dialect, out));
        }
        (b"docs", _) => {
            verbs = Verb::ALL.iter().copied().filter(|verb| *verb != Verb::Unknown && verbs.contains(verb)).collect();
            put_map_header(out, dialect, verbs.len());
            verbs.iter().for_each(|&verb| put_docs(verb, dialect, out));
        }
        _ => return Err(Refusal::InvalidSubcommand(Verb::Command.name())),
    }
    Ok(())
}

fn put_info(verb: Verb, dialect: Dialect, out: &mut Vec<u8>) {
    if verb == Verb::Unknown {
        return Reply::Empty.encode(dialect, out);
    }
    // Redis's arity includes the verb, and is negative if it is only a minimum.
    let (count_min, count_max) = verb.get_argument_counts().into_inner();
    let arity = (count_min as i64 + 1) * if count_min == count_max { 1 } else { -1 };
    let (first_key, last_key, key_step) = match verb {
        Verb::Send | Verb::Recv | Verb::Poll | Verb::Peek | Verb::Len | Verb::Mq => (1, 1, 1),
        Verb::Qdelete | Verb::Bind | Verb::Unbind => (1, 1, 1),
        Verb::Del => (1, -1, 1),
        _ => (0, 0, 0),
    };
    put_header(out, b'*', 10);
    put_bulk(out, verb.name().as_bytes());
    // The empty arrays are the flags, and then the ACL categories, tips, key specifications and subcommands.
    out.extend_from_slice(format!(":{arity}\r\n*0\r\n:{first_key}\r\n:{last_key}\r\n:{key_step}\r\n").as_bytes());
    out.extend_from_slice(b"*0\r\n*0\r\n*0\r\n*0\r\n");
}

fn put_docs(verb: Verb, dialect: Dialect, out: &mut Vec<u8>) {
    put_bulk(out, verb.name().as_bytes());
    put_map_header(out, dialect, 2);
    for text in ["summary", verb.help().unwrap_or_default(), "group", "generic"] {
        put_bulk(out, text.as_bytes());
    }
}
