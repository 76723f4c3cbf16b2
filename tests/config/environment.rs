//! Variables that are named after flags, and those that Kubernetes injects.

use std::collections::BTreeSet;
use std::fs;

use crate::support::{Finished, Setup, ringpost};

fn run_command(setup: &Setup, arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
    ringpost().current_dir(setup.dir()).args(arguments).envs(variables.iter().copied()).output().unwrap().into()
}

/// Every variable that the kubelet sets for a Service with one named port.
fn get_service_variables(service: &str, address: &str, protocol: &str) -> Vec<(String, String)> {
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    let (url, link) = (format!("{protocol}://{host}:7890"), format!("PORT_7890_{}", protocol.to_uppercase()));
    let variables = [
        ("SERVICE_HOST".into(), address),
        ("SERVICE_PORT".into(), "7890"),
        ("SERVICE_PORT_JOB_API".into(), "7890"),
        ("PORT".into(), &url),
        (format!("{link}_PROTO"), protocol),
        (format!("{link}_PORT"), "7890"),
        (format!("{link}_ADDR"), address),
        (link, &url),
    ];
    let prefix = service.replace('-', "_").to_uppercase();
    variables.map(|(suffix, value)| (format!("{prefix}_{suffix}"), value.to_owned())).into()
}

#[test]
fn kubernetes_service_variables_are_ignored() {
    let setup = Setup::new();
    let defaults = run_command(&setup, &["check-config"], &[]).succeeded().stdout;
    let suffixes = ["", "-http", "-server", "-jobs", "-tls", "-storage", "-log", "-headless", "-http-internal", "-0"];
    for (address, protocol) in [("10.0.0.7", "tcp"), ("fd00::7", "udp"), ("10.0.0.7", "sctp")] {
        let variables = suffixes.map(|suffix| get_service_variables(&format!("ringpost{suffix}"), address, protocol));
        let output = ringpost().arg("check-config").envs(variables.concat()).output().unwrap();
        assert_eq!(Finished::from(output).succeeded().stdout, defaults);
    }

    let variables = get_service_variables("ringpost-http", "10.0.0.7", "tcp");
    variables.iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start().assert_healthy();
}

#[test]
fn every_flag_has_a_variable_with_the_same_effect() {
    let flags = [
        ("--config", Some("other.toml")),
        ("--host", Some("127.0.0.2")),
        ("--port", Some("9001")),
        ("--http-port", Some("9002")),
        ("--no-http", None),
        ("--unix-socket", Some("socket")),
        ("--cores", Some("251")),
        ("--data-dir", Some("/volume")),
        ("--memory", None),
        ("--sync", Some("always")),
        ("--capacity", Some("7")),
        ("--max-capacity", Some("7000")),
        ("--max-memory", Some("77MiB")),
        ("--log-level", Some("debug")),
        ("--set", Some("limits.max_queues=7")),
        ("--quiet", None),
    ];
    let setup = Setup::new();
    fs::write(setup.dir().join("base.toml"), "storage.sync = 'interval'").unwrap();
    fs::write(setup.dir().join("other.toml"), "limits.max_queues = 8").unwrap();
    let base = ("RINGPOST_CONFIG", "base.toml");
    let unchanged = run_command(&setup, &["check-config"], &[base]).succeeded().stdout;
    for (flag, value) in flags {
        let arguments: Vec<_> = ["check-config", flag].into_iter().chain(value).collect();
        let expected = run_command(&setup, &arguments, &[base]).succeeded().stdout;
        assert_ne!(expected, unchanged, "{flag}");
        let name = format!("RINGPOST_{}", flag[2..].replace('-', "_").to_uppercase());
        let variables = [base, (&name, value.unwrap_or("true"))];
        assert_eq!(run_command(&setup, &["check-config"], &variables).succeeded().stdout, expected, "{name}");
    }

    let tested: BTreeSet<_> = flags.iter().map(|(flag, _)| *flag).chain(["--help"]).collect();
    for command in ["serve", "check-config", "verify", "repair", "restore"] {
        let help = run_command(&setup, &[command, "--help"], &[]).succeeded().stdout;
        let listed =
            help.lines().filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
        let listed: BTreeSet<_> = listed.collect();
        assert!(listed.contains("--data-dir") && listed.is_subset(&tested), "{command} has the flags {listed:?}");
    }
}

#[test]
fn the_server_and_the_offline_commands_use_the_data_directory_of_the_variable() {
    let variable = ("RINGPOST_DATA_DIR", "volume");
    let setup = Setup::new().without("--data-dir").env(variable.0, variable.1);
    let mut server = setup.start();
    assert_eq!(server.connect().ask("send q x"), "+OK");
    run_command(&setup, &["backup", "archive", "--server", &server.addr().to_string()], &[]).succeeded();
    server.stop();
    run_command(&setup, &["restore", "archive"], &[(variable.0, "restored")]).succeeded();
    for (command, directory) in [("verify", "volume"), ("repair", "restored")] {
        let report = run_command(&setup, &[command], &[(variable.0, directory)]).succeeded().stdout;
        assert!(report.starts_with(directory) && report.contains("1 message"), "{report}");
    }
    assert!(!setup.dir().join("ringpost-data").exists());
}

#[test]
fn flags_override_flag_variables_which_override_key_variables() {
    let variables = [
        ("RINGPOST_SERVER_PORT", "1"),
        ("RINGPOST_PORT", "2"),
        ("RINGPOST_CORES", "2"),
        ("RINGPOST_CAPACITY", "2"),
        ("RINGPOST_SET", "server.cores=3\nqueues.capacity = 3\n"),
        ("RINGPOST_NO_HTTP", "0"),
    ];
    let printed = run_command(&Setup::new(), &["check-config", "--capacity", "4"], &variables).succeeded().stdout;
    let config: ringpost::config::Config = toml::from_str(&printed).unwrap();
    assert_eq!((config.server.port, config.server.cores, config.queues.capacity, config.http.enabled), (2, 3, 4, true));
}

#[test]
fn an_invalid_or_misspelt_flag_variable_is_reported_by_name() {
    for (name, value, expected) in [
        ("RINGPOST_PORT", "http://broker", "server.port is"),
        ("RINGPOST_DATA_DIR", "", "storage.data_dir is empty"),
        ("RINGPOST_MEMORY", "512MiB", "storage.memory is \"512MiB\"; it must be true or false"),
        ("RINGPOST_NO_HTTP", "maybe", "the value is \"maybe\"; it must be true or false"),
        ("RINGPOST_SET", "cores", "write it as section.key=value"),
        ("RINGPOST_DATADIR", "/volume", "unknown variable; did you mean RINGPOST_DATA_DIR?"),
    ] {
        run_command(&Setup::new(), &["check-config"], &[(name, value)]).failed().saying(&format!("{name}: {expected}"));
    }
}
