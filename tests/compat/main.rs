//! Real tools do the same work outside and inside, and must print the same. Run by `make test-compat`.

#[macro_use]
extern crate test_attribute;

mod compiled;
mod jvm;
#[path = "../everyday/maven.rs"]
mod maven;
#[path = "../everyday/registry.rs"]
mod registry;
mod scripted;
#[path = "../relay/server.rs"]
mod server;
mod services;
#[path = "../support/mod.rs"]
mod support;
mod system;

use std::path::PathBuf;

use server::{Certified, Server};
use support::{Run, World};

/// The tools want a passwd entry, so the ordinary user here is `nobody`.
const NOBODY: u32 = 65534;

/// One piece of work, and what it needs on both sides.
struct Work<'a> {
    world: &'a World,
    flags: Vec<String>,
    path: Vec<PathBuf>,
    variables: Vec<(&'static str, String)>,
}

fn compare(test: impl FnOnce(Work)) {
    if support::can_confine() {
        let world = World::with_ordinary_id(support::Who::User, "crun", NOBODY);
        let path = vec![world.home.join(".local/bin")];
        test(Work { world: &world, flags: Vec::new(), path, variables: Vec::new() });
    }
}

impl Work<'_> {
    fn file(self, name: &str, text: &str) -> Self {
        self.world.write(name, text);
        self
    }

    fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    fn variable(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self.flag(format!("--env={name}"))
    }

    /// Grants the server at `$HOST:$PORT`. That is an address outside, and inside a name that only the
    /// relay knows.
    fn granted(self, port: u16) -> Self {
        self.file("../.config/immure/config.toml", "relay.resolve = { 'svc.test' = '127.0.0.2' }")
            .variable("PORT", port)
            .flag(format!("--allow=svc.test:{port}"))
    }

    /// Grants an HTTPS server that says `hello`. The user's environment names its authority.
    fn with_https(mut self) -> Self {
        let certified = self.trusting();
        self.granted(Server::start("127.0.0.2", Some(&certified), server::web).port())
    }

    fn trusting(&mut self) -> Certified {
        let certified = Certified::new(&["svc.test", "127.0.0.2"]);
        let file =
            self.world.write(self.world.outside.join("company.pem"), &certified.authority_pem);
        for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"] {
            self.variables.push((name, file.display().to_string()));
        }
        certified
    }

    /// Runs `script` inside and then outside. Both must succeed and print the same, with `expected` in it.
    #[track_caller]
    fn prints(self, expected: &str, script: &str) {
        let (world, script) = (self.world, format!("set -e\n{script}"));
        world.unconfined("git add -A && git commit -q --allow-empty -m Work").ok();
        let flags =
            self.flags.iter().map(String::as_str).chain(["--timeout=5m", "--env=HOST=svc.test"]);
        let mut unconfined = world.command("timeout");
        unconfined
            .args(["5m", "sh", "-c", &script])
            .env("SHELL", "/bin/sh")
            .env("HOST", "127.0.0.2");
        let path =
            self.path.iter().cloned().chain(["/usr/local/bin", "/usr/bin", "/bin"].map(Into::into));
        let path = std::env::join_paths(path).unwrap();
        let [inside, outside] = [world.worker(&flags.collect::<Vec<_>>(), &script), unconfined]
            .map(|mut command| {
                command.env("PATH", &path).envs(self.variables.iter().cloned()).run()
            });
        assert!(outside.ok().contains(expected), "outside: {outside:?}");
        assert_eq!(inside.ok(), outside.ok(), "{}", inside.stderr);
        assert_eq!(world.inspect("last")["relay"]["refusals"], serde_json::json!([]));
    }
}
