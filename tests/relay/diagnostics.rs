//! `IMMURE_LOG`.

use crate::server::Server;
use crate::support::{Run, once};
use crate::{http, policy};

#[test]
fn the_log_follows_a_run_and_holds_no_secret() {
    once(|world| {
        let server = Server::web();
        let grant = http("model", &server, "credential = { env = 'KEY', header = 'x-api-key' }");
        let flags = [&policy(world, &grant), "--env=PASSED", "--env=SET=canary-set", "-q"];
        let script = "curl -s -o /dev/null -H 'x: canary-header' $MODEL/canary-path?canary-query
            curl -s -o /dev/null http://canary-host.test/; true";
        let run = |filter: &str| {
            let mut run = world.worker(&flags, script);
            run.envs([("KEY", "canary-key"), ("PASSED", "canary-passed"), ("IMMURE_LOG", filter)])
                .run()
        };
        let log = run("trace").exits(0).stderr.clone();
        assert_eq!(server.requests()[0].header("x-api-key").unwrap(), "canary-key");
        for step in ["passed the gate", "outcome=acknowledged", "unknown_grant", "state=settled"] {
            assert!(log.contains(step), "{step} is not in {log}");
        }
        assert!(!log.contains("canary"), "{log}");
        assert!(!run("immure::relay=debug").exits(0).stderr.contains("passed the gate"));
        assert_eq!(run("").exits(0).stderr, "");
        run("immure=loud").refused(&["IMMURE_LOG"]);
    });
}
