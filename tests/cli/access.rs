use std::fs;

use crate::support::pki::Authority;
use crate::support::{Finished, Setup};
use crate::{Shell, assert_exit};

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

#[test]
fn a_token_or_a_certificate_gets_in_over_tls() {
    let setup = Setup::new().toml(
        r#"tls = { certificate = "server.pem", key = "server.key", client_ca = "ca.pem", require_client_certificate = false }
           access.tokens = [{ file = "token", roles = ["produce"] }]
           access.certificates = [{ name = "app", roles = ["consume"] }]"#,
    );
    let authority = Authority::new("ours");
    authority.server().save(setup.dir(), "server");
    authority.client("app").save(setup.dir(), "app");
    fs::write(setup.dir().join("ca.pem"), authority.pem()).unwrap();
    fs::write(setup.dir().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let server = setup.start();
    fs::write(setup.dir().join("rotating"), format!("# old\n{}\n# new\n{TOKEN}\n\n", "0".repeat(32))).unwrap();
    server.text("send other one --ca ca.pem --token-file rotating");

    server.text("send q one --ca ca.pem --token-file token");
    let by_environment =
        server.command("send q two").env("RINGPOST_CA", "ca.pem").env("RINGPOST_TOKEN", TOKEN).output();
    Finished::from(by_environment.unwrap()).succeeded();
    assert_eq!(server.text("recv q -n 2 --ca ca.pem --cert app.pem --key app.key"), "one\ntwo");

    assert_exit(server.run("recv q --ca ca.pem"), 5, "access denied");
    assert_exit(server.run("recv q --ca ca.pem --token-file token"), 5, "access denied");
    assert_exit(server.run("recv q --ca ca.pem --cert app.pem"), 2, "--key");
    assert_exit(server.run("recv q --ca ca.pem --token-file absent"), 1, "absent: ");
    server.run("recv q").failed().saying("TLS");
}
