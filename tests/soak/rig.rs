//! A world with a small state disk, and workers that have effects outside.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::support::{self, Run, Who, World};

const DISK: &str = "IMMURE_TEST_SOAK_DISK";
/// The status of a worker that ran to its end.
pub const FINISHED: i32 = 7;
const WORKER: &str = r#"
    setsid sleep 3600 &
    echo changed >>README.md
    curl -s "$SERVER/$IMMURE_ATTEMPT/up"
    read -r go
    curl -s "$SERVER/$IMMURE_ATTEMPT/[1-3]"
    immure call mark name="$IMMURE_ATTEMPT"
    exit 7
"#;

pub struct Rig {
    pub world: World,
    /// A tmpfs, which holds the state.
    pub disk: PathBuf,
    /// The path of each request that reached the server.
    pub requests: Arc<Mutex<Vec<String>>>,
    /// Each host command that ran made a file here, named after its attempt.
    pub marks: PathBuf,
    pub temporary: PathBuf,
    policy: PathBuf,
}

/// Runs the calling test again in a process and a mount namespace of its own, and there runs `test`.
pub fn apart(who: Who, attempts: usize, test: impl FnOnce(&Rig)) {
    if let Some(disk) = std::env::var_os(DISK) {
        // Whatever is orphaned stays in this process's family, where it can be seen.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        return test(&Rig::new(who, disk.into()));
    }
    support::across(&[who], &["crun"], |outer| {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let (enter, leave) = match support::is_root() {
            true => ("-m", String::new()),
            false => ("-Urm", format!("unshare --map-user={uid} --map-group={gid}")),
        };
        // In a shared tree, a mount that escaped an attempt would show.
        let script = format!(
            "mount --make-rshared / && mount -t tmpfs -o size={}m none \"${DISK}\" && exec {leave} \"$@\"",
            128 + attempts / 4
        );
        let mut again = Command::new("unshare");
        again.args([enter, "sh", "-c", &script, "sh"]).arg(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let ran = again.env(DISK, &outer.outside).run();
        assert!(ran.ok().contains("1 passed"));
        eprint!("{}", ran.stderr);
    });
}

impl Rig {
    fn new(who: Who, disk: PathBuf) -> Self {
        let mut world = World::new(who, "crun");
        world.state = disk.join("state");
        let [marks, temporary] =
            ["marks", "tmp"].map(|name| world.make_dir(world.outside.join(name)));
        let (url, requests) = server();
        let policy = format!(
            "[[grant]]\nid = 'server'\nkind = 'http'\nurl = '{url}'\nurl_env = 'SERVER'\nallow = ['GET /**']\n\
             [[grant]]\nid = 'mark'\nkind = 'exec'\nargv = ['touch', '{}/{{name}}']\nparams.name = '[0-9a-f]+'\n",
            marks.display()
        );
        let policy = world.write(world.outside.join("policy.toml"), policy);
        Self { world, disk, requests, marks, temporary, policy }
    }

    /// The worker waits halfway, until its input is closed.
    pub fn start(&self, number: usize) -> Started {
        let engine = if number % 8 == 7 { "podman" } else { "crun" };
        let mut run =
            self.world.worker(&["--engine", engine, "--policy", text(&self.policy)], WORKER);
        let said = self.world.outside.join(format!("said-{number}"));
        run.env("TMPDIR", &self.temporary).stdin(Stdio::piped()).stdout(Stdio::null());
        Started { child: run.stderr(File::create(&said).unwrap()).spawn().unwrap(), said }
    }
}

pub struct Started {
    pub child: Child,
    said: PathBuf,
}

impl Started {
    /// However it was hurt, it has to end, and in one of the ways that immure documents.
    pub fn finish(mut self) -> support::Ran {
        drop(self.child.stdin.take());
        let said = || fs::read_to_string(&self.said).unwrap();
        patiently(
            || format!("a run ends; it said: {}", said()),
            || self.child.try_wait().unwrap().is_some(),
        );
        let ran = support::Ran { stderr: said(), ..self.child.wait_with_output().unwrap().into() };
        let is_explained = ran.status == 125 && ran.stderr.contains("immure: ");
        assert!(is_explained || [FINISHED, 128 + libc::SIGKILL].contains(&ran.status), "{ran:?}");
        assert!(!ran.stderr.contains("panicked"), "{ran:?}");
        ran
    }
}

/// Hundreds of attempts on a few cores can take minutes.
pub fn patiently(what: impl Fn() -> String, mut holds: impl FnMut() -> bool) {
    let end = std::time::Instant::now() + std::time::Duration::from_secs(crate::size(600, 100));
    while !holds() {
        assert!(std::time::Instant::now() < end, "never happened: {}", what());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn server() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            seen.lock()
                .unwrap()
                .extend(head.first().and_then(|line| line.split(' ').nth(1)).map(Into::into));
            let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
        }
    });
    (url, requests)
}
