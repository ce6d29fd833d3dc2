//! Real packages and servers, in a Debian image that a Dockerfile extends.

use crate::support::{Mirror, Run, debian, once};

const SERVE: &str = r#"set -e
before=$(dpkg -l | grep -c ^ii)
DEBIAN_FRONTEND=noninteractive sudo -E apt-get install -qy redis-server postgresql >&2
echo $(( $(dpkg -l | grep -c ^ii) - before >= 20 ))
redis-server --daemonize yes --dir /tmp >&2
until redis-cli set key served >/dev/null 2>&1; do sleep 0.1; done
redis-cli get key
sudo -u postgres pg_createcluster --start 15 main -o ssl=off >&2
sudo -u postgres psql -tAc 'select 6 * 7'
"#;

#[test]
fn packages_install_from_a_mirror_and_serve_and_the_next_attempt_sees_none_of_it() {
    once(|world| {
        let mirror = Mirror::start(world);
        world.immure(["build", "--image", &debian()]).run().ok();
        world.write("Dockerfile", format!(
            "FROM debian:test\nRUN echo '{}' >/etc/apt/sources.list && apt-get update && apt-get install -y jq\n", mirror.source
        ));
        let run = |more: &[&str], script: &str| {
            let flags = [&["--image=./Dockerfile", "--user=dev", "--writable-root"], more].concat();
            world.worker(&flags, script).env("APT_CONFIG", &mirror.apt_config).run()
        };
        run(&[], "true").refused(&["the build exited", "--packages apt"]);
        assert_eq!(run(&["--packages=apt", "--rebuild"], SERVE).ok(), "1\nserved\n42");
        assert!(world.cli("receipts").ok().contains("/pool/redis-server_"));
        let as_root = world.cli("resume -- sudo pg_createcluster 15 other");
        as_root.exits(1).says("sudo -u USER");
        assert_eq!(
            run(
                &[],
                "jq -n 1; ! command -v redis-server && ! id postgres && ! ls /var/lib/postgresql"
            )
            .ok(),
            "1"
        );
    });
}
