//! A real terminal with a shell in it, on a tmux server of the test's own.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Run, World, eventually};

pub struct Tmux<'a> {
    world: &'a World,
    env: Vec<(&'static str, OsString)>,
}

impl<'a> Tmux<'a> {
    pub fn start(world: &'a World) -> Self {
        Self::with(world, Vec::new())
    }

    /// The shell is `sh`, which unlike bash would not mend a terminal that immure left raw.
    pub fn with(world: &'a World, env: Vec<(&'static str, OsString)>) -> Self {
        let settings = "set -g status off\nset -s set-clipboard on\nset -s escape-time 0\n";
        world.write(world.dir.join("tmux.conf"), settings);
        let tmux = Self { world, env };
        tmux.tell(&["new-session", "-d", "-x", "120", "-y", "40", "env", "PS1=host> ", "sh"]);
        tmux.sees("host>");
        tmux
    }

    fn command(&self) -> Command {
        let mut command = self.world.command("tmux");
        command.envs(self.env.iter().cloned()).arg("-u");
        command.arg("-S").arg(self.world.dir.join("tmux.socket"));
        command.arg("-f").arg(self.world.dir.join("tmux.conf"));
        command
    }

    #[track_caller]
    pub fn tell(&self, args: &[&str]) -> String {
        self.command().args(args).run().ok()
    }

    pub fn write(&self, text: &str) {
        self.tell(&["send-keys", "-l", "--", text]);
    }

    /// Types a line.
    pub fn enter(&self, line: &str) {
        self.write(line);
        self.press("Enter");
    }

    /// A key by tmux's name for it.
    pub fn press(&self, key: &str) {
        self.tell(&["send-keys", key]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tell(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// One of tmux's formats, such as `#{alternate_on}`.
    pub fn ask(&self, format: &str) -> String {
        self.tell(&["display-message", "-p", format])
    }

    pub fn screen(&self) -> String {
        self.tell(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let end = Instant::now() + Duration::from_secs(90);
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < end, "never on the screen: {what}\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits until the last thing on the screen is `prompt`.
    #[track_caller]
    pub fn at(&self, prompt: &str) {
        self.until(prompt, |screen| screen.trim_end().ends_with(prompt));
    }

    /// The line settings of the terminal.
    pub fn settings(&self) -> String {
        self.world.command("stty").args(["-g", "-F", &self.ask("#{pane_tty}")]).run().ok()
    }

    /// The program that the shell is running.
    pub fn job(&self) -> i32 {
        let shell = self.ask("#{pane_pid}");
        let children = format!("/proc/{shell}/task/{shell}/children");
        let mut job = None;
        eventually("the shell runs a job", || {
            job = std::fs::read_to_string(&children).unwrap().trim().parse().ok();
            job.is_some()
        });
        job.unwrap()
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
