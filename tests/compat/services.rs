//! Servers that run inside, and clients of servers on the host.

use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::compare;
use crate::server::{Message, Server, respond};
use crate::support::{World, eventually, free_port, installed, signal};

/// A server of the user's on the host, which is stopped when this is dropped.
struct Service(Child);

impl Service {
    fn start(world: &World, address: (&str, u16), script: &str) -> Self {
        let mut command = world.command("sh");
        command
            .args(["-ec", script])
            .current_dir(&world.outside)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let service = Self(command.spawn().unwrap());
        eventually("the server listens", || TcpStream::connect(address).is_ok());
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        signal(self.0.id(), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

const POSTGRES: &str = "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH; initdb -A trust -U demo --no-sync data >&2";

#[test]
fn postgresql_runs_inside_on_the_port_of_a_granted_one() {
    compare(|work| {
        let port = free_port();
        let serve = format!(
            "{POSTGRES}; exec postgres -D data -k '' -h 127.0.0.2 -p {port} -c cluster_name=granted"
        );
        let _granted = Service::start(work.world, ("127.0.0.2", port), &serve);
        work.granted(port).prints("granted\nown", &format!("
            until pg_isready -q -h $HOST -p $PORT; do sleep 0.1; done
            {POSTGRES}; trap 'pg_ctl -s -D data stop' EXIT
            pg_ctl -s -D data -l log -o \"-k '' -h localhost -p $PORT -c cluster_name=own\" start
            for host in $HOST localhost; do psql -At -h $host -p $PORT -U demo postgres -c 'show cluster_name'; done"));
    });
}

#[test]
fn redis_runs_inside_and_its_client_reaches_the_hosts() {
    compare(|work| {
        let (hosts, own) = (free_port(), free_port());
        let _hosts = Service::start(
            work.world,
            ("127.0.0.1", hosts),
            &format!("exec redis-server --bind 127.0.0.1 --port {hosts} --save ''"),
        );
        work.flag(format!("--allow=localhost:{hosts}")).prints("PONG", &format!("
            redis-server --bind 127.0.0.1 --port {own} >&2 & trap 'redis-cli -p {own} shutdown; wait' EXIT
            until redis-cli -p {own} set a 1 2>/dev/null; do sleep 0.1; done
            redis-cli -p {own} bgsave; redis-cli -p {hosts} ping"));
    });
}

#[test]
fn git_clones_and_pushes_over_ssh_with_an_agent() {
    compare(|work| {
        let (world, port) = (work.world, free_port());
        world.unconfined("ssh-keygen -qt ed25519 -N '' -f throwaway; git clone -q --bare . ../../outside/remote.git").ok();
        // The account has no shell, so sshd is given a passwd file in which it has one.
        let serve = format!("ssh-keygen -qt ed25519 -N '' -f host; cp {}/throwaway.pub .
            echo \"demo:x:1000:1000::$PWD:/bin/sh\" >passwd; grep ^sshd: /etc/passwd >>passwd || true
            exec unshare --map-user=1000 --map-group=1000 --keep-caps -m sh -c 'mount --bind passwd /etc/passwd
            exec /usr/sbin/sshd -D -f /dev/null -h $PWD/host -o ListenAddress=127.0.0.2:{port} -o PidFile=none \
                -o StrictModes=no -o AuthorizedKeysFile=throwaway.pub'", world.checkout.display());
        let _sshd = Service::start(world, ("127.0.0.2", port), &serve);
        work.granted(port).prints("A project.", "
            eval $(ssh-agent) >&2; trap 'ssh-agent -k >&2' EXIT; chmod 600 throwaway; ssh-add -q throwaway
            export GIT_SSH_COMMAND='ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'
            git clone -q ssh://demo@$HOST:$PORT/~/remote.git ~/clone; cd ~/clone; cat README.md
            git push -q origin HEAD:refs/heads/$HOST; git ls-remote origin $HOST | wc -l");
    });
}

#[test]
fn git_clones_over_https() {
    compare(|mut work| {
        let (certified, root) = (work.trusting(), work.world.outside.join("remote.git"));
        work.world
            .unconfined(&format!(
                "git clone -q --bare . {0}; git -C {0} update-server-info",
                root.display()
            ))
            .ok();
        let server = Server::start("127.0.0.2", Some(&certified), move |connection, _| {
            loop {
                let request = Message::read(connection)?;
                match std::fs::read(
                    root.join(&request.second_word().split('?').next().unwrap()[1..]),
                ) {
                    Ok(bytes) => respond(connection.get_mut(), "200 OK", &bytes)?,
                    Err(_) => respond(connection.get_mut(), "404 Not Found", b"")?,
                }
            }
        });
        work.granted(server.port()).prints(
            "A project.",
            "git clone -q https://$HOST:$PORT/ ~/clone; cat ~/clone/README.md",
        );
    });
}

#[test]
fn chromium_under_playwright_renders_its_own_page_and_a_granted_one() {
    let Some(playwright) = installed("playwright") else { return };
    let program = "const { chromium } = require('playwright-core'), { HOST, PORT } = process.env;
        const own = require('http').createServer((_, reply) => reply.end('<html><button onclick=\"this.innerText=6*7\">Wide text</button>'));
        own.listen(0, '127.0.0.1', async () => {
            // It looks up no name but the granted one, on either side.
            const args = ['--no-proxy-server', `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${HOST}, EXCLUDE 127.0.0.1`];
            const browser = await chromium.launch({ executablePath: '/usr/bin/chromium', args }), page = await browser.newPage();
            await page.goto(`http://127.0.0.1:${own.address().port}/`);
            console.log(await page.locator('button').boundingBox(), (await page.screenshot()).length);
            await page.click('button'); console.log(await page.innerText('button'));
            await page.goto(`http://${HOST}:${PORT}/`); console.log(await page.innerText('body'));
            await browser.close(); process.exit();
        });";
    compare(|work| {
        work.world.give(&playwright.join("node_modules"), &work.world.make_dir("node_modules"));
        work.file(".gitignore", "node_modules")
            .file("main.js", program)
            .granted(Server::web().port())
            .prints("42\nhello", "node main.js");
    });
}
