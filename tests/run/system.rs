//! The host's `/etc` and `/sys` as a worker sees them, and what it installs for itself.

use crate::reach::assert_denied;
use crate::support::{Run, Who, World, across, as_each_user, everywhere, once};
use crate::text;

/// Makes `/etc` writable on a private host, as a copy of what the user can read.
fn own_etc(world: &World) -> String {
    let copy = text(&world.outside);
    format!("{{ cp -a /etc/. {copy} 2>/dev/null; mount --bind {copy} /etc; }}")
}

#[test]
fn no_secret_in_a_world_readable_file_of_etc_comes_in() {
    let added = [
        "npmrc",
        "pip.conf",
        "environment",
        "machine-id",
        "gitconfig",
        "profile.d/proxy.sh",
        "apt/apt.conf.d/proxy",
        "company/app.conf",
        "default/app",
        "maven/settings.xml",
        "wgetrc",
        "debian_version",
        "ssl/certs/server.key",
        "ld.so.conf.d/../fstab",
    ];
    across(&[Who::User], &["crun", "landlock"], |world| {
        let plant: String = added
            .iter()
            .map(|name| format!("mkdir -p $(dirname {name}); echo '# canary' >>{name}; "))
            .collect();
        let setup = format!(
            "{} && (cd /etc; {plant} mkdir -p php; printf 'memory_limit=7G\\ndb.password=canary\\n' >php/own.ini)",
            own_etc(world)
        );
        let search = format!("cd /etc; cat {} php/own.ini 2>&1 | grep -c canary", added.join(" "));
        world.write("search", format!("{search}; grep -Rl canary /etc/ /immure/etc 2>/dev/null | grep -v -e mime -e /alternatives/; true"));
        let waivers = if world.engine == "crun" { "" } else { "--without process,network" };
        let script = format!("({search}); $IMMURE run {waivers} -- sh search");
        assert_eq!(world.on_private_host(&setup, &script).ok(), format!("{}\n0", added.len() + 1));
    });
}

#[test]
fn an_edit_of_a_setting_shows_in_the_next_run_and_not_in_one_that_is_live() {
    once(|world| {
        let setup =
            format!("{} && mkdir -p /etc/php && echo limit=1 >/etc/php/own.ini", own_etc(world));
        let script = "set -e; show='cat /etc/php/own.ini'
            $IMMURE run -d --name w -- sleep 600 >/dev/null
            printf 'limit=2\\ntoken=canary\\n' >/etc/php/own.ini
            $IMMURE run -- $show; $IMMURE exec w -- $show; $IMMURE stop w
            chmod o-r /etc/php/own.ini
            $IMMURE run -- $show || echo absent; ls $IMMURE_HOME/etc | wc -l";
        assert_eq!(world.on_private_host(&setup, script).ok(), "limit=2\n\nlimit=1\nabsent\n1");
    });
}

#[test]
fn a_file_that_was_left_out_is_named_and_can_be_brought_in_beside_the_rest() {
    once(|world| {
        let setup = format!("{} && echo given >/etc/maven/own.xml", own_etc(world));
        world
            .on_private_host(&setup, "$IMMURE run -- cat /etc/maven/own.xml")
            .exits(1)
            .says("--read /etc/maven/own.xml");
        let script = "$IMMURE run --read /etc/maven/own.xml -- sh -c 'cd /etc/maven; cat own.xml; ls m2.conf'";
        assert_eq!(world.on_private_host(&setup, script).ok(), "given\nm2.conf");
    });
}

#[test]
fn packaged_settings_come_in_read_only_whatever_the_umask() {
    everywhere(|world| {
        let read = "cat /etc/maven/toolchains.xml /etc/os-release | cksum; readlink /etc/localtime; getent services ssh; awk 'BEGIN { print 1 }'";
        world.write("read", format!("{read}; ! touch /etc/maven/new /immure/etc/new 2>/dev/null"));
        assert_eq!(
            world.unconfined("umask 077; $IMMURE run -- sh read").ok(),
            world.unconfined(read).ok()
        );
    });
}

#[test]
fn sys_describes_the_processors_and_nothing_else() {
    everywhere(|world| {
        let count = "cat /sys/devices/system/cpu/online; lscpu --parse=cpu,core | grep -v '#'";
        assert_eq!(world.sh(&[], count).ok(), world.unconfined(count).ok());
        let others = [
            "class",
            "kernel",
            "devices/virtual",
            "devices/system/node",
            "devices/system/cpu/cpu0/subsystem/",
        ];
        assert_denied(world, &[], &others.map(|path| format!("ls /sys/{path}")));
    });
}

#[test]
fn a_user_installs_beside_what_the_host_has_and_the_host_is_unchanged() {
    as_each_user(|world| {
        world.write_program(world.home.join(".local/bin/old"), "#!/bin/sh\necho old\n");
        world.write(world.home.join(".local/lib/module"), "old\n");
        world.write("tool/package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "cli"}"#);
        world.write("tool/cli", "#!/bin/sh\necho tool\n");
        let listing = || world.unconfined("cd ~/.local; find . -type f | sort | xargs cksum").ok();
        let (before, path) = (
            listing(),
            format!("{}/.local/bin:/usr/local/bin:/usr/bin:/bin", world.home.display()),
        );
        let install = "npm install -g --offline --no-update-notifier ./tool >&2 && tool";
        let script = format!("old; echo new >>~/.local/lib/module; rm ~/.local/bin/old; {install}");
        assert_eq!(world.worker(&[], &script).env("PATH", path).run().ok(), "old\ntool");
        assert_eq!(listing(), before);

        // Where the host has no such directory on PATH, it is part of the home, and lasts as that does.
        assert_eq!(world.sh(&[], install).ok(), "tool");
        assert_eq!(world.cli("resume -- tool").ok(), "tool");
    });
}

#[test]
fn npm_gets_a_writable_prefix_unless_nvm_would_refuse_it() {
    once(|world| {
        world.write(world.home.join(".nvm/nvm.sh"), "");
        let (show, nvm) =
            ("echo ${NPM_CONFIG_PREFIX-none}", format!("--read={}/.nvm", world.home.display()));
        assert_eq!(world.sh(&[], show).ok(), format!("{}/.local", world.home.display()));
        assert_eq!(world.sh(&[&nvm], show).ok(), "none");
    });
}
