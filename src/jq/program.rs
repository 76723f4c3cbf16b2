//! Compiles and runs jq with jaq. Nothing here is bounded, so it is for the sandbox only.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Exn, ValT, ValX, Vars};
use jaq_json::Val;

use super::JqError;
use super::append::Append;

/// Compiled programs kept of each kind. Past this, the cache starts afresh.
const CACHED_MAX: usize = 64;

/// Messages can quote whole payloads and programs, so they are cut to this length.
const MESSAGE_CHARS_MAX: usize = 300;

/// Compiled programs by their source. Compiling takes as long as a thousand runs.
#[derive(Default)]
pub(super) struct Programs {
    filters: HashMap<String, Rc<Program>>,
    batch_steps: HashMap<String, Rc<Program>>,
}

impl Programs {
    /// A program that reads a payload as `.`.
    pub fn filter(&mut self, source: &str) -> Result<Rc<Program>, JqError> {
        cached(&mut self.filters, source, &[])
    }

    /// A `when` or a `fold`.
    pub fn batch_step(&mut self, source: &str) -> Result<Rc<Program>, JqError> {
        cached(&mut self.batch_steps, source, &["$existing", "$new"])
    }
}

fn cached(cache: &mut HashMap<String, Rc<Program>>, source: &str, variables: &[&str]) -> Result<Rc<Program>, JqError> {
    if let Some(program) = cache.get(source) {
        return Ok(Rc::clone(program));
    }
    let compiled = caught(|| compile(source, variables)).map_err(|reason| JqError::Invalid(shortened(&reason)))?;
    let program = Rc::new(Program { compiled, append: Append::recognise(source) });
    if cache.len() == CACHED_MAX {
        cache.clear();
    }
    cache.insert(source.into(), Rc::clone(&program));
    Ok(program)
}

pub(super) struct Program {
    compiled: jaq_core::Filter<JustLut<Val>>,
    /// A quicker way to the same result, if this is one of the clients' usual batch programs.
    pub append: Option<Append>,
}

impl Program {
    pub fn matches(&self, json: &[u8]) -> bool {
        let run = || Ok(self.run(parse(json)?, []).map_while(Result::ok).any(|output| output.as_bool()));
        caught(run).unwrap_or(false)
    }

    /// Runs a batch step, which may have one output at most.
    pub fn step(&self, existing: &Val, new: &Val) -> Result<Option<Val>, String> {
        caught(|| {
            let mut outputs =
                self.run(Val::Null, [existing.clone(), new.clone()]).map(|output| output.map_err(explain));
            let first = outputs.next().transpose()?;
            match outputs.next().transpose()? {
                None => Ok(first),
                Some(_) => Err("it has more than one output".into()),
            }
        })
    }

    fn run<const N: usize>(&self, input: Val, variables: [Val; N]) -> impl Iterator<Item = ValX<'_, Val>> {
        self.compiled.id.run((Ctx::<JustLut<Val>>::new(&self.compiled.lut, Vars::new(variables)), input))
    }
}

pub(super) fn parse(json: &[u8]) -> Result<Val, String> {
    jaq_json::read::parse_single(json).map_err(|error| format!("the payload is not JSON: {error}"))
}

fn compile(source: &str, variables: &[&str]) -> Result<jaq_core::Filter<JustLut<Val>>, String> {
    // jaq's `env` would show the variable that marks the sandbox.
    let empty_env = load::parse("def env: {};", |parser| parser.defs()).expect("the definition is valid");
    let definitions: Vec<_> =
        jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).chain(empty_env).collect();
    let natives = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs()).filter(|native| native.0 != "env");

    let arena = Arena::default();
    let modules = Loader::new(definitions)
        .load(&arena, File { code: source, path: () })
        .map_err(|errors| syntax_error(&errors[0].1))?;
    load::import(&modules, |_| Err(String::new())).map_err(|errors| syntax_error(&errors[0].1))?;
    Compiler::default().with_funs(natives).with_global_vars(variables.iter().copied()).compile(modules).map_err(
        |errors| {
            let (name, kind) = &errors[0].1[0];
            format!("undefined {} {name}", kind.as_str())
        },
    )
}

fn syntax_error(error: &load::Error<&str>) -> String {
    let (expected, found) = match error {
        load::Error::Io(_) => return "modules and data cannot be imported".into(),
        load::Error::Lex(errors) => (errors[0].0.as_str(), errors[0].1),
        load::Error::Parse(errors) => (errors[0].0.as_str(), errors[0].1),
    };
    match found {
        "" => format!("expected {expected} at the end"),
        _ => format!("expected {expected} at `{found}`"),
    }
}

fn explain(exception: Exn<Val>) -> String {
    exception.get_err().map_or_else(|_| "it halted".into(), |error| shortened(&error.to_string()))
}

fn shortened(message: &str) -> String {
    match message.char_indices().nth(MESSAGE_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &message[..end]),
        None => message.into(),
    }
}

/// A panic in jaq is the failure of one run, and no reason to fail the other payloads.
fn caught<T>(run: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("the interpreter could not run it".into()))
}
