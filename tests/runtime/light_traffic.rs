//! A core does not spin between requests that are further apart than `server.spin`.

use std::time::Duration;

use crate::support::Setup;

#[test]
fn requests_further_apart_than_the_spin_limit_cause_no_spinning() {
    const REQUEST_COUNT: u32 = 20;
    // Long enough to show in the CPU time, which the kernel reports in ticks of 10 ms.
    const SPIN_LIMIT: Duration = Duration::from_millis(50);
    for backend in ["io_uring", "epoll"] {
        let setup = Setup::new().memory().cores(1).set("server.io_backend", backend);
        let server = setup.set("server.spin", format!("{}ms", SPIN_LIMIT.as_millis())).start();
        let (mut client, initial_cpu_time) = (server.connect(), server.cpu_time());
        for _ in 0..REQUEST_COUNT {
            assert_eq!(client.ask("send queue body"), "+OK");
            std::thread::sleep(2 * SPIN_LIMIT);
        }
        let cpu_time = server.cpu_time() - initial_cpu_time;
        assert!(cpu_time < SPIN_LIMIT * REQUEST_COUNT / 4, "{backend}: {cpu_time:?} for {REQUEST_COUNT} requests");
    }
}
