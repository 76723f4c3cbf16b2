//! What `ringpost check-config` accepts, prints and refuses.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ringpost::config::{Config, SyncMode};

const EXAMPLE: &str = include_str!("../../config/ringpost.toml");

/// Runs `check-config` on a file named `ringpost.toml`, and gives what it printed on success or on failure.
fn check(file: impl AsRef<[u8]>, variables: &[(&str, &str)], flags: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ringpost.toml"), file).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_ringpost"))
        .args(["check-config", "--config", "ringpost.toml"])
        .args(flags)
        .env_clear()
        .envs(variables.iter().copied())
        .current_dir(&folder)
        .output()
        .unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap().trim_end().to_owned()),
        _ => panic!("{output:?}"),
    }
}

fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)], flags: &[&str]) -> Config {
    toml::from_str(&check(file, variables, flags).unwrap()).unwrap()
}

/// The example with its `#key = value` lines switched on.
fn example_with_defaults() -> String {
    let enable = |line: &'static str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line);
    EXAMPLE.lines().map(enable).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_example_shows_the_true_defaults() {
    assert_eq!(load(EXAMPLE, &[], &[]), Config::default());
    assert_eq!(load(example_with_defaults(), &[], &[]), Config::default());
}

#[test]
fn the_example_and_the_manual_name_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    let defaults: toml::Table = check("", &[], &[]).unwrap().parse().unwrap();
    for (section, keys) in &defaults {
        let example = EXAMPLE.split("\n[").find(|part| part.starts_with(&format!("{section}]"))).unwrap_or_default();
        for key in keys.as_table().unwrap().keys() {
            assert!(example.contains(&format!("{key} = ")), "config/ringpost.toml lacks {section}.{key}");
            assert!(manual.contains(&format!("`{section}.{key}`")), "docs/configuration.md lacks {section}.{key}");
        }
    }
}

#[test]
fn variables_win_over_the_file_and_flags_over_both() {
    let file = "[server]\nport = 1\ncores = 1\nmailbox_capacity = 1";
    let variables = [("RINGPOST_SERVER_PORT", "2"), ("RINGPOST_SERVER_CORES", "2")];
    let server = load(file, &variables, &["--port", "3"]).server;
    assert_eq!((server.mailbox_capacity, server.cores, server.port), (1, 2, 3));
}

#[test]
fn values_take_units_wherever_they_come_from() {
    let config = load(
        "[limits]\nmax_message_size = 2000\nreply_buffer = \"1.5 mib\"\nslow_subscriber_timeout = \"1m 30s\"",
        &[
            ("RINGPOST_STORAGE_SYNC", "always"),
            ("RINGPOST_STORAGE_DATA_DIR", "2024"),
            ("RINGPOST_HTTP_ENABLED", "false"),
        ],
        &["--max-memory", "2GB", "--set", "server.spin=0s"],
    );
    assert_eq!(config.limits.max_message_size, 2000);
    assert_eq!(config.limits.reply_buffer, 1_572_864);
    assert_eq!(config.limits.max_memory, 2_000_000_000);
    assert_eq!(config.limits.slow_subscriber_timeout, Duration::from_secs(90));
    assert_eq!(config.server.spin, Duration::ZERO);
    assert_eq!(config.storage.sync, SyncMode::Always);
    assert_eq!(config.storage.data_dir.to_str(), Some("2024"));
    assert!(!config.http.enabled);
}

#[test]
fn printed_sizes_and_durations_load_back_exactly() {
    let mut random = fastrand::Rng::with_seed(32);
    for _ in 0..500 {
        let mut config = Config::default();
        config.limits.max_memory = random.usize(0..1 << 20) << random.u32(0..42);
        config.server.shutdown_grace = Duration::from_nanos(random.u64(..) >> random.u32(0..64));
        assert_eq!(toml::from_str::<Config>(&config.to_toml().unwrap()).unwrap(), config);
    }
}

#[test]
fn a_ceiling_below_the_starting_capacity_is_raised() {
    assert_eq!(load("", &[], &["--capacity", "500", "--max-capacity", "20"]).queues.max_capacity, 500);
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let clean = "# Données\n[storage]\ndata_dir = \"données\"\n\n[server]\nport = 9000\n";
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "  \r\n"));
    assert_eq!(load(&saved, &[], &[]), load(clean, &[], &[]));
    assert_eq!(load(&saved, &[], &[]).storage.data_dir.to_str(), Some("données"));

    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(check(utf16, &[], &[]).unwrap_err(), "ringpost: ringpost.toml: is not UTF-8 text; save it as UTF-8");
}

#[test]
fn a_fault_in_the_file_is_named_with_its_key_and_cure() {
    let faults = [
        ("[server]\nprot = 1", "unknown key server.prot; did you mean server.port?"),
        ("[Server]\nport = 1", "unknown key Server; did you mean server?"),
        ("[limits]\nmax-memory = 1", "unknown key limits.max-memory; did you mean limits.max_memory?"),
        ("[server]\ndata_dir = 'x'", "unknown key server.data_dir; did you mean storage.data_dir?"),
        ("cores = 2", "unknown key cores; did you mean server.cores?"),
        ("[log]\ncolour = true", "unknown key log.colour; the choices are level"),
        ("[server]\nport = 99999", "server.port is 99999; it must be a whole number from 0 to 65535"),
        ("[server]\nport = 7890", "server.port is the same as http.port; give each a port of its own"),
        ("[server]\ncores = 0", "server.cores is 0; it must be from 1 to 256"),
        ("[server]\ncores = 1.5", "server.cores is 1.5; it must be a whole number, 0 or more"),
        ("[server]\nhost = '0.0.0.0:80'", "server.host is \"0.0.0.0:80\"; it must be an IP address without a port"),
        ("[storage]\nsync_interval = 100", "storage.sync_interval is 100; it must be a duration with its unit"),
        ("[storage]\nsync = 'never'", "storage.sync is \"never\"; the choices are interval, always"),
        ("[storage]\nmemory = 'maybe'", "storage.memory is \"maybe\"; it must be true or false"),
        ("[limits]\nmax_memory = '1,5GB'", "limits.max_memory is \"1,5GB\"; it must be a size such as"),
        ("[limits]\nmax_memory = -1", "limits.max_memory is -1; it must be a size such as"),
        ("server = 3", "server is 3; it must be a table of keys"),
        ("[server]\n\nport = \n", "line 3 is not valid TOML"),
        ("[server]\nport = 1\nport = 2", "line 3 is not valid TOML: duplicate key"),
    ];
    for (file, expected) in faults {
        let message = check(file, &[], &[]).unwrap_err();
        assert!(message.starts_with(&format!("ringpost: ringpost.toml: {expected}")), "{file:?} gave {message}");
    }
}

#[test]
fn a_fault_in_a_variable_or_flag_is_blamed_on_it() {
    let file = "[server]\nport = 1\ncores = 1";
    let variable = |name, value| check(file, &[(name, value)], &[]).unwrap_err();
    assert_eq!(
        variable("RINGPOST_SERVER_PROT", "1"),
        "ringpost: RINGPOST_SERVER_PROT: unknown key server.prot; did you mean server.port?"
    );
    assert_eq!(
        variable("RINGPOST_SERVR_PORT", "1"),
        "ringpost: RINGPOST_SERVR_PORT: unknown key servr; did you mean server?"
    );
    assert_eq!(
        check(file, &[], &["--port", "99999"]).unwrap_err(),
        "ringpost: --port: server.port is 99999; it must be a whole number from 0 to 65535"
    );
    assert_eq!(
        check(file, &[], &["--cores", "257"]).unwrap_err(),
        "ringpost: --cores: server.cores is 257; it must be from 1 to 256"
    );
}

#[test]
fn variables_meant_for_clients_are_left_alone() {
    let variables = [
        ("RINGPOST_SERVER", "broker:8388"),
        ("RINGPOST_TOKEN_FILE", "token"),
        ("RINGPOST_JOB_ID", "7"),
        ("RINGPOST_PORT", "tcp://10.0.0.1:8388"),
        ("RINGPOST_PORT_8388_TCP", "tcp://10.0.0.1:8388"),
        ("RINGPOST_SERVICE_HOST", "10.0.0.1"),
        ("RINGPOST_SERVICE_PORT", "8388"),
    ];
    assert_eq!(load("", &variables, &[]), Config::default());
}
