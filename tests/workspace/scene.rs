//! A user with an empty git checkout, whose every step is a line of shell that must succeed.

use serde_json::Value;

use crate::support::{self, Ran, Run, Who, World};

/// Prints every path of the working tree with its kind, mode and contents.
pub const PICTURE: &str =
    "{ find . -path ./.git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} +; } | sort";

pub struct Scene<'a>(&'a World);

/// As an ordinary user.
pub fn once(test: impl Fn(&Scene)) {
    as_users(&[Who::User], test);
}

pub fn each_user(test: impl Fn(&Scene)) {
    as_users(&[Who::User, Who::Root], test);
}

pub fn as_users(users: &[Who], test: impl Fn(&Scene)) {
    support::across(users, &["crun"], |world| {
        let scene = Scene(world);
        scene.sh("rm -rf .git README.md; git init -q --template=; mkdir .git/hooks .git/info; mkdir ../bin; ln -s \"$IMMURE\" ../bin/immure");
        test(&scene);
    });
}

impl Scene<'_> {
    /// On the host, with `immure` on the path and a limit on its time.
    pub fn try_sh(&self, script: &str) -> Ran {
        let script = format!("PATH=$PATH:$HOME/bin; umask 022\n{script}");
        self.0.command("timeout").args(["120", "sh", "-ec", &script]).run()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).exits(0).stdout.clone()
    }

    pub fn commit(&self) {
        self.sh("git add -A; git commit -qm Commit");
    }

    pub fn read(&self, path: &str) -> String {
        self.0.read(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        self.0.write(path, text);
    }

    pub fn immure(&self, args: &[&str]) -> Ran {
        self.0.immure(args).run()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.immure(args).exits(0).stdout.clone()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.immure(args).json()
    }

    /// What immure said in refusing.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        self.immure(args).exits(125).stderr.clone()
    }

    /// Runs `script` as a worker, and returns what it printed.
    #[track_caller]
    pub fn work(&self, script: &str) -> String {
        self.ok(&["run", "--", "sh", "-ec", script])
    }

    /// With these keys in the `[filesystem]` of its policy.
    #[track_caller]
    pub fn work_under(&self, keys: &str, script: &str) -> String {
        let policy =
            self.0.write(self.0.outside.join("policy.toml"), format!("[filesystem]\n{keys}\n"));
        self.ok(&["run", "--policy", policy.to_str().unwrap(), "--", "sh", "-ec", script])
    }

    #[track_caller]
    pub fn work_resumed(&self, script: &str) -> String {
        self.ok(&["resume", "last", "--", "sh", "-ec", script])
    }

    /// The status and the path of each change of the last attempt.
    pub fn changes(&self) -> Vec<String> {
        let report = self.json(&["diff", "--json"]);
        let line =
            |change: &Value| ["status", "path"].map(|key| change[key].as_str().unwrap()).join(" ");
        report["changes"].as_array().unwrap().iter().map(line).collect()
    }
}
