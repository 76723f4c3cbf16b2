//! Layers the file, the environment and the flags into one checked [`Config`].

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use figment::providers::Serialized;
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};
use regex::Regex;

use super::error::explain;
use super::{Config, ConfigError};
use crate::spelling::find_closest_name;

const VARIABLE_PREFIX: &str = "RINGPOST_";

/// Each flag that stands for one setting, with `_` for `-` as in its variable's name, and that setting's key.
const FLAG_KEYS: [(&str, &str); 13] = [
    ("host", "server.host"),
    ("port", "server.port"),
    ("http_port", "http.port"),
    ("no_http", "http.enabled"),
    ("unix_socket", "server.unix_socket"),
    ("cores", "server.cores"),
    ("data_dir", "storage.data_dir"),
    ("memory", "storage.memory"),
    ("sync", "storage.sync"),
    ("capacity", "queues.capacity"),
    ("max_capacity", "queues.max_capacity"),
    ("max_memory", "limits.max_memory"),
    ("log_level", "log.level"),
];

/// Where settings come from. Loading again reads the file again, which is all that a reload needs.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A TOML file.
    pub file: Option<PathBuf>,
    /// Single settings that win over the file, and later ones over earlier.
    pub overrides: Vec<Override>,
}

/// One setting, from a variable or a flag.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    /// The variable or flag, for error messages.
    pub origin: String,
    /// The setting, as `section.key`.
    pub key: String,
    /// Its value, without quotes. A list is written `[a, b]`.
    pub value: String,
}

impl Sources {
    /// Reads and checks the settings.
    pub fn load(&self) -> Result<Config, ConfigError> {
        let file = self.file.as_deref().map(Layer::read).transpose()?;
        let layers = file.into_iter().chain(self.overrides.iter().map(Layer::from));
        let figment = layers.fold(Figment::new(), Figment::merge);
        let origin = |source: Option<&Metadata>| source.map_or("settings", |source| &source.name).to_owned();

        // Lossy only in that text may stand for a number or a boolean, as it must in a variable.
        let mut config: Config = figment.extract_lossy().map_err(|error| ConfigError {
            origin: origin(error.metadata.as_ref()),
            problem: explain(&error, &known_keys()),
        })?;
        config.queues.max_capacity = config.queues.max_capacity.max(config.queues.capacity);
        config.check().map_err(|invalid| ConfigError {
            origin: origin(figment.find_metadata(invalid.key)),
            problem: invalid.to_string(),
        })?;
        Ok(config)
    }
}

impl Override {
    /// Selects the settings in an environment, in ascending precedence: `RINGPOST_SECTION_KEY` variables, misspelt ones
    /// included; variables named after flags, such as `RINGPOST_DATA_DIR`; and the lines of `RINGPOST_SET`.
    ///
    /// Other variables with the prefix are ignored, because the client commands and Kubernetes use it too.
    pub fn from_environment(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Vec<Self>, ConfigError> {
        let known = known_keys();
        let (mut by_key, mut by_flag, mut assignments) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(suffix) = name.strip_prefix(VARIABLE_PREFIX).map(str::to_lowercase) else { continue };
            if is_kubernetes_service_variable(&name, &value.to_string_lossy()) {
                continue;
            }
            let new_error = |problem| ConfigError { origin: name.to_string(), problem };
            let get_text = || value.to_str().ok_or_else(|| new_error("the value must be UTF-8 text".into()));
            let key = suffix.replacen('_', ".", 1);
            if suffix == "set" {
                for line in get_text()?.lines().filter(|line| !line.trim().is_empty()) {
                    assignments.push(Self::from_assignment(&name, line).map_err(|problem| new_error(problem.into()))?);
                }
            } else if FLAG_KEYS.iter().any(|(flag, _)| *flag == suffix) {
                by_flag.push(Self::from_flag(&name, &suffix, get_text()?)?);
            } else if resembles_key(&key, &known) {
                by_key.push(Self { origin: name.to_string(), key, value: get_text()?.into() });
            } else if let Some(flag) = find_misspelt_flag(&suffix) {
                return Err(new_error(format!(
                    "unknown variable; did you mean {VARIABLE_PREFIX}{}?",
                    flag.to_uppercase()
                )));
            }
        }
        Ok([by_key, by_flag, assignments].concat())
    }

    /// The setting that `flag`, a name in `FLAG_KEYS`, stands for. `source` is the flag or variable as the user wrote it.
    pub(crate) fn from_flag(source: &str, flag: &str, value: &str) -> Result<Self, ConfigError> {
        let (_, key) = FLAG_KEYS.iter().find(|(name, _)| *name == flag).expect("flag is in FLAG_KEYS");
        let value = if flag == "no_http" { (!Self::parse_boolean(source, value)?).to_string() } else { value.into() };
        Ok(Self { origin: source.into(), key: (*key).into(), value })
    }

    /// Parses `section.key=value`.
    pub(crate) fn from_assignment(source: &str, assignment: &str) -> Result<Self, &'static str> {
        let (key, value) = assignment.split_once('=').ok_or("write it as section.key=value")?;
        Ok(Self { origin: source.into(), key: key.trim().into(), value: value.trim().into() })
    }

    /// Parses the value of a variable that is named after a switch, as a boolean setting is parsed.
    pub(crate) fn parse_boolean(source: &str, value: &str) -> Result<bool, ConfigError> {
        Value::from(value).to_bool_lossy().ok_or_else(|| ConfigError {
            origin: source.into(),
            problem: format!("the value is {value:?}; it must be true or false"),
        })
    }
}

/// Whether Kubernetes sets this variable in pods for a Service, whatever the Service's name. Only the value tells its
/// `NAME_PORT=tcp://10.0.0.7:7890` from a setting.
fn is_kubernetes_service_variable(name: &str, value: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let service = "SERVICE_(HOST|PORT(_[A-Z0-9_]+)?)=";
        let link = "PORT_[0-9]+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|PORT=(tcp|udp|sctp)://";
        Regex::new(&format!("^[A-Z0-9_]+_({service}|{link})")).expect("the pattern is valid")
    });
    PATTERN.is_match(&format!("{name}={value}"))
}

/// Whether `key` is in a section of the `known` keys, or is a misspelling of one of them.
fn resembles_key(key: &str, known: &[String]) -> bool {
    key.split_once('.').is_some_and(|(section, _)| {
        known.iter().any(|known| known.split('.').next() == Some(section))
            || find_closest_name(key, known.iter().map(String::as_str)).is_some()
    })
}

/// One-word flags are not matched, because an application's own variable, such as `RINGPOST_HOSTS`, may resemble one.
fn find_misspelt_flag(name: &str) -> Option<&'static str> {
    find_closest_name(name, FLAG_KEYS.iter().map(|(flag, _)| *flag).filter(|flag| flag.contains('_')))
}

/// Reads the config file, or a file that it names, without any byte-order mark. An error follows the file's name.
pub(crate) fn read_text(file: &Path) -> Result<String, String> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err("is not UTF-8 text; save it as UTF-8".to_owned()),
        Err(error) => Err(format!("cannot be read: {error}")),
    }
}

/// Every `section.key`, with its value.
pub(super) fn settings(config: &Config) -> Dict {
    let table = Value::serialize(config).ok().and_then(Value::into_dict).unwrap_or_default();
    let sections = table.into_iter().map(|(name, keys)| (name, keys.into_dict().unwrap_or_default()));
    sections
        .flat_map(|(section, keys)| keys.into_iter().map(move |(key, value)| (format!("{section}.{key}"), value)))
        .collect()
}

fn known_keys() -> Vec<String> {
    settings(&Config::default()).into_keys().collect()
}

/// Values with the name of their source, which figment attaches to errors.
struct Layer {
    origin: String,
    values: Serialized<Value>,
}

impl Layer {
    fn read(file: &Path) -> Result<Self, ConfigError> {
        let origin = file.display().to_string();
        let refuse = |problem| ConfigError { origin: origin.clone(), problem };
        let text = read_text(file).map_err(refuse)?;
        let values = toml::from_str(&text).map_err(|error| {
            // The line itself is left out, in case the file that was named holds a secret.
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = memchr::memchr_iter(b'\n', before).count() + 1;
            refuse(format!("line {line} is not valid TOML: {}", error.message()))
        })?;
        Ok(Self { origin, values: Serialized::defaults(values) })
    }
}

impl From<&Override> for Layer {
    fn from(Override { origin, key, value }: &Override) -> Self {
        let list = value.starts_with('[').then(|| value.parse().ok()).flatten();
        let value = list.unwrap_or_else(|| Value::from(value.as_str()));
        Self { origin: origin.clone(), values: Serialized::default(key, value) }
    }
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.origin.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        self.values.data()
    }
}
