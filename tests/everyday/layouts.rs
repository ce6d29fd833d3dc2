//! Hosts that are laid out differently, built from this one's files in a private namespace.

use std::path::Path;

use crate::support::{Ran, Run, World, once};

/// Runs `script` as a worker on a host whose system directories `layout` makes in `.`.
fn on_host(world: &World, layout: &str, path: &str, script: &str) -> Ran {
    let root = world.make_dir(world.dir.join("root"));
    let set_up = format!(
        r#"set -e
        bind() {{ mkdir -p "./$2"; mount --rbind "$1" "./$2"; }}
        mount -t tmpfs none "$ROOT"; cd "$ROOT"; mkdir etc old run; mkdir -m 1777 tmp
        for shared in /proc /dev /sys "$HOME" "$IMMURE_HOME" "$IMMURE_TOOLROOT"; do bind "$shared" "$shared"; done
        touch program; mount --bind "$IMMURE" program
        {layout}
        PATH=$PATH:/usr/sbin:/sbin pivot_root . old; export PATH={path}; cd "$CHECKOUT"
        exec unshare --map-user=1000 --map-group=1000 /program run -- sh -c "$0""#
    );
    world.make_dir(&world.state);
    let mut command = world.command("unshare");
    command.args(["-Urm", "sh", "-c", &set_up, script]);
    command.env("ROOT", root).env("CHECKOUT", &world.checkout).run()
}

#[test]
fn an_unmerged_usr() {
    once(|world| {
        let layout =
            "for name in usr bin sbin lib lib64; do [ ! -d /$name ] || bind /$name/ $name; done";
        let script = "[ ! -L /bin ] && [ ! -L /lib ] && /bin/cat README.md && git log --format=%s";
        assert_eq!(on_host(world, layout, "/usr/bin:/bin", script).ok(), "A project.\nStart");
    });
}

#[test]
fn a_store_with_profiles_as_on_nixos() {
    once(|world| {
        let layout = "system=/nix/store/hash-system; bind /usr $system
            mkdir -p usr/bin bin run/current-system etc/ssl/certs nix/store/hash-etc/ssl/certs
            ln -s $system run/current-system/sw; ln -s $system/bin/env usr/bin; ln -s $system/bin/sh bin
            ln -s $system/lib $system/lib64 .
            echo authorities >nix/store/hash-etc/ssl/certs/bundle; ln -s /nix/store/hash-etc etc/static
            ln -s /etc/static/ssl/certs/bundle etc/ssl/certs";
        let script = "command -v cat; /usr/bin/env cat README.md /etc/ssl/certs/bundle";
        assert_eq!(
            on_host(world, layout, "/run/current-system/sw/bin", script).ok(),
            "/nix/store/hash-system/bin/cat\nA project.\nauthorities"
        );
    });
}

#[test]
fn what_pip_installs_for_the_user_and_a_terminals_own_description_come_in() {
    once(|world| {
        let site = world.unconfined("python3 -m site --user-site").stdout;
        world.write(Path::new(site.trim()).join("mine.py"), "print('installed')");
        world.write_program(
            world.home.join(".local/bin/mine"),
            "#!/usr/bin/env python3\nimport mine\n",
        );
        world.write(world.outside.join("own.info"), "own-terminal|a test,\n\tcolors#77,\n");
        world.unconfined("tic -o ~/.terminfo ../../outside/own.info").ok();
        let path = format!("{}/.local/bin:/usr/local/bin:/usr/bin:/bin", world.home.display());
        let mut worker = world.worker(&[], "mine; tput colors");
        assert_eq!(
            worker.env("PATH", path).env("TERM", "own-terminal").run().ok(),
            "installed\n77"
        );
    });
}
