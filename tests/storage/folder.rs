//! The data folder: where it is, who may use it, and which format it has.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Server, Setup};
use crate::{files, sample};

fn is_private(path: &Path) -> bool {
    path.metadata().unwrap().permissions().mode() & 0o077 == 0
}

#[test]
fn by_default_it_is_ringpost_data_and_private_to_its_user() {
    let server = Setup::new().without("--data-dir").set("storage.checkpoint_garbage", "64KiB").start();
    server.connect().force_checkpoint();
    server.assert_idle();
    let folder = server.setup().dir().join("ringpost-data");
    assert!(is_private(&folder));
    assert!(files::all(&folder).iter().all(|file| is_private(file)));
    assert_eq!(server.info().text("storage"), "log");
}

#[test]
fn memory_mode_touches_no_disk_and_keeps_nothing() {
    let mut server = Setup::new().switch("--memory").start();
    sample::store(&server);
    sample::assert_stored(&server);
    server.stop();
    assert_eq!(fs::read_dir(server.setup().dir()).unwrap().count(), 0);
    server.restart();
    assert_eq!(server.connect().ask_all(["queues", "bindings"]), ["+", "+"]);
}

#[test]
fn a_folder_in_use_is_refused_to_a_second_server_and_to_the_offline_tools() {
    let mut server = Server::start();
    sample::store(&server);
    server.setup().refused().saying("in use");
    for subcommand in ["verify", "repair"] {
        server.setup().run([subcommand, "--data-dir", "data"]).failed().saying("in use");
    }
    server.restart();
    sample::assert_stored(&server);
}

#[test]
fn data_from_a_newer_format_is_refused_untouched() {
    let mut server = Server::start();
    sample::store(&server);
    server.stop();
    let manifest = server.data_dir().join("manifest");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("format 1", "format 2")).unwrap();

    let (setup, before) = (server.setup(), files::snapshot(server.setup().dir()));
    setup.refused().saying("format 2");
    for subcommand in ["verify", "repair"] {
        setup.run([subcommand, "--data-dir", "data"]).failed().saying("format 2");
    }
    assert!(files::snapshot(setup.dir()) == before);
}

#[test]
fn files_of_others_in_the_folder_are_left_alone() {
    let setup = Setup::new().set("storage.checkpoint_garbage", "64KiB");
    let strangers =
        ["notes.txt", "server.log", "2027-01.log", "lost+found/00000001-0.log"].map(|name| setup.data_dir().join(name));
    fs::create_dir_all(setup.data_dir().join("lost+found")).unwrap();
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    let mut server = setup.start();
    server.connect().force_checkpoint();
    server.restart();
    strangers.iter().for_each(|path| assert_eq!(fs::read_to_string(path).unwrap(), "mine"));
}

#[test]
fn a_path_that_is_no_folder_is_named() {
    let setup = Setup::new().flag("--data-dir", "taken");
    for subcommand in ["verify", "repair"] {
        setup.run([subcommand, "--data-dir", "taken"]).failed().saying("taken");
    }
    assert!(!setup.data_dir().exists());
    fs::write(setup.data_dir(), "a file").unwrap();
    setup.refused().saying("taken");
}

#[test]
fn a_stopped_servers_folder_can_be_moved() {
    let mut server = Server::start();
    sample::store(&server);
    server.stop();
    fs::rename(server.data_dir(), server.setup().dir().join("moved")).unwrap();
    server.restart_with(|setup| setup.flag("--data-dir", "moved"));
    sample::assert_stored(&server);
}
