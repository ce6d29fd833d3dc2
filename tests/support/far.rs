//! A host for `--remote`: a real sshd on loopback, whose user has a home and a state of their own.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::Signal;

use super::{
    Ran, Run, Who, World, across, eventually, executable, free_port, is_root, signal, toolroot,
};

pub struct Far<'a> {
    w: &'a World,
    pub dir: PathBuf,
    pub port: u16,
    sshd: Option<Child>,
}

/// ssh and sshd both need a passwd entry, so these run as whoever runs the tests.
pub fn with_far_host(engines: &[&str], test: impl Fn(&World, &mut Far)) {
    across(&[if is_root() { Who::Root } else { Who::User }], engines, |w| {
        test(w, &mut Far::new(w))
    });
}

impl<'a> Far<'a> {
    fn new(w: &'a World) -> Self {
        let (dir, port) = (w.make_dir(w.dir.join("far")), free_port());
        let at = dir.display();
        w.make_dir(dir.join("home"));
        for key in ["host", "user"] {
            w.command("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(dir.join(key))
                .run()
                .ok();
        }
        w.write(dir.join("known"), format!("far {}", w.read(dir.join("host.pub"))));
        w.write(dir.join("sshd"), format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\n\
             StrictModes no\nUsePAM no\nPasswordAuthentication no\n\
             SetEnv HOME={at}/home PATH={at}/bin:/usr/bin:/bin IMMURE_HOME={at}/state IMMURE_TOOLROOT={}\n",
            toolroot().display()
        ));
        w.write(dir.join("ssh"), format!(
            "Host far\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias far\nUserKnownHostsFile {at}/known\n\
             IdentityFile {at}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        ));
        // ssh reads its configuration from the passwd entry's home, whatever HOME says.
        w.write_program(
            w.home.join("bin/ssh"),
            format!("#!/bin/sh\nexec /usr/bin/ssh -F '{at}/ssh' \"$@\"\n"),
        );
        let mut far = Self { w, dir, port, sshd: None };
        far.install(&format!(
            "echo a chatty login; tee -a '{}/heard' | '{}' \"$@\"",
            far.dir.display(),
            executable().display()
        ));
        far.start();
        far
    }

    pub fn install(&self, script: &str) {
        self.w.write_program(self.dir.join("bin/immure"), format!("#!/bin/sh\n{script}\n"));
    }

    pub fn start(&mut self) {
        if is_root() {
            // Its privilege separation insists on this, which its service would have made.
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        let sshd = Command::new("/usr/sbin/sshd")
            .args(["-D", "-q", "-f"])
            .arg(self.dir.join("sshd"))
            .spawn();
        self.sshd = Some(sshd.unwrap());
        eventually("sshd listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn stop(&mut self) {
        self.sshd.take().map(|mut sshd| sshd.kill().and_then(|()| sshd.wait()));
    }

    pub fn with_ssh(&self, mut command: Command) -> Command {
        command.env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.w.home.display()));
        command
    }

    pub fn worker(&self, flags: &[&str], script: &str) -> Command {
        self.worker_with("", flags, script)
    }

    /// The same with `settings` after the host's name.
    pub fn worker_with(&self, settings: &str, flags: &[&str], script: &str) -> Command {
        let remote = format!("far{settings}");
        self.with_ssh(self.w.worker(&[&["--remote", &remote], flags].concat(), script))
    }

    /// Stops sshd, and breaks the attempt's link.
    pub fn cut_off(&mut self, id: &str) {
        self.stop();
        signal(self.ssh_of(id), Signal::KILL);
    }

    pub fn cli(&self, line: &str) -> Ran {
        self.with_ssh(self.w.immure(line.split_whitespace())).run()
    }

    /// The pid of the attempt's newest ssh.
    pub fn ssh_of(&self, id: &str) -> i64 {
        let recorded = self.w.read(self.w.attempt_dir(id).join("processes.jsonl"));
        serde_json::from_str::<serde_json::Value>(recorded.lines().last().unwrap()).unwrap()["pid"]
            .as_i64()
            .unwrap()
    }

    /// Every byte that was sent to it.
    pub fn heard(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.join("heard")).unwrap()).into()
    }

    #[track_caller]
    pub fn assert_keeps_nothing(&self) {
        let kept = |place| {
            std::fs::read_dir(self.dir.join("state").join(place)).map_or(0, Iterator::count)
        };
        assert_eq!(["attempts", "guests"].map(kept), [0, 0]);
    }
}

impl Drop for Far<'_> {
    fn drop(&mut self) {
        let _ = self.with_ssh(self.w.immure(["lockdown", "on"])).output();
        self.stop();
    }
}
