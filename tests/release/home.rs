//! Unpacks the home directory that the release left. The script `populate` shows what is in it.

use crate::support::{self, Ran, Run, World};

pub struct Home<'a>(&'a World);

/// Runs `test` as an ordinary user, on a copy of its own.
pub fn restored(test: impl Fn(&Home)) {
    support::once(|world| {
        world.write(world.outside.join("home.tar.gz"), include_bytes!("frozen/home.tar.gz"));
        world.write_program(world.outside.join("enter"), include_str!("enter"));
        world.write_program(world.outside.join("surface"), include_str!("surface"));
        let unpack = ["--xattrs", "--xattrs-include=user.*", "-xpzf", "home.tar.gz"];
        world.command("tar").args(unpack).current_dir(&world.outside).run().ok();
        test(&Home(world));
    });
}

impl Home<'_> {
    /// Runs a script in the checkout `~/project`. It stops at the first command that fails.
    pub fn sh(&self, script: &str) -> Ran {
        let script = format!("immure() {{ \"$IMMURE\" \"$@\"; }}; cd ~/project; {script}");
        let mut command = self.0.command(self.0.outside.join("enter"));
        command.arg(&self.0.outside).args(["sh", "-ec", &script]);
        command.env("HOME", "/srv/dev").env_remove("IMMURE_HOME").run()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.sh(script).ok()
    }
}

impl Drop for Home<'_> {
    /// Stops any attempt that a failed test left running.
    fn drop(&mut self) {
        self.sh("immure lockdown on");
    }
}
