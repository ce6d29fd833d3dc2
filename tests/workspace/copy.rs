//! `cp` and `shell`.

use crate::support::{self, Run, Who, across};

const HOSTILE: &str = "mkdir -p out/sub; echo data >out/sub/f; ln out/sub/f out/hard; ln -s ../hard out/sub/near; ln -s /etc/passwd out/far
    ln -s ../.. out/sub/up; ln -s .. out/sub/top; ln -s sub/top/.. out/chain; mkfifo out/fifo; cp out/hard out/suid; chmod 4777 out/suid
    ln -s /etc/passwd link; ln -s out through; echo kept >~/note";

#[test]
fn files_and_directories_go_in_and_out_of_a_live_attempt() {
    across(&[Who::User], &["crun", "podman", "bwrap", "gvisor", "landlock", "direct"], |world| {
        world.detach(&["--name", "w"], "exec sleep 600");
        world.write_program(world.outside.join("dir/sub/tool"), "text\n");
        let script = "set -e; cd ../../outside; cp() { $IMMURE cp \"$@\"; }
            cp dir w:; cp dir/sub/tool 'w:~/a b/-x'; cp dir/sub/tool w:dir; cp w:dir back; cp 'w:~/a b/-x' .; cp w:README.md read
            test -x back/tool; cat back/tool back/sub/tool ./-x read; ls -A";
        assert_eq!(
            world.unconfined(script).ok(),
            "text\ntext\ntext\nA project.\n-x\nback\ndir\nread"
        );
        world.cli("cp w:absent .").refused(&["absent"]);
        world.cli("cp w:dir ../../outside").refused(&["exists"]);
        assert_eq!(
            world.unconfined("echo 'ls dir; exit 3' | $IMMURE shell w").exits(3).stdout,
            "sub\ntool\n"
        );
    });
}

#[test]
fn what_comes_out_follows_no_symlink_and_makes_none_that_leaves() {
    support::as_each_user(|world| {
        world.detach(&["--name", "w"], "exec sleep 600");
        world.exec("w", HOSTILE).ok();
        world.cli("checkpoint w").ok();
        let check = |name: &str, to: &str| {
            world
                .cli(&format!("cp {name}:out ../{to}"))
                .exits(1)
                .says("left out far")
                .says("left out chain")
                .says("left out fifo");
            let listed = world
                .unconfined(&format!(
                    "cd ../{to}; find . -mindepth 1 | sort; cat sub/near; stat -c %a suid"
                ))
                .ok();
            assert_eq!(listed, "./hard\n./sub\n./sub/f\n./sub/near\n./sub/top\n./suid\ndata\n755");
            world.cli(&format!("cp {name}:link ../{to}")).refused(&["is a link"]);
            world.cli(&format!("cp {name}:README.md ../{to}")).ok();
            world.cli(&format!("cp {name}:~/note ../{to}")).ok();
            assert_eq!(
                world.unconfined(&format!("cd ../{to}; cat README.md note")).ok(),
                "A project.\nkept"
            );
        };
        check("w", "live");
        check("w@1", "checkpoint");
        world.cli("stop w").exits(0);
        check("w", "settled");
        world.cli("cp w:through/hard ..").refused(&["no symlink"]);
        world.cli("cp w:/tmp/x ..").refused(&["without a worker"]);
        world.cli("cp README.md w:").refused(&["not running"]);
        assert_eq!(world.unconfined("find .. -name '.immure-cp-*'").ok(), "");
    });
}

#[test]
fn an_archive_that_the_worker_forges_stays_in_the_destination() {
    support::once(|world| {
        let forger = "#!/usr/bin/python3\nimport io, sys, tarfile\nout = tarfile.open(fileobj=sys.stdout.buffer, mode='w|')\n\
            for line in open(__file__ + '.list'):\n  name, _, target = line.strip().partition(' ')\n  entry = tarfile.TarInfo(name)\n  \
            entry.type, entry.linkname = (tarfile.SYMTYPE if target else tarfile.REGTYPE), target\n  out.addfile(entry, io.BytesIO())\nout.close()\n";
        world.write_program("bin/tar", forger);
        let path = format!("PATH={}/bin:/usr/bin:/bin", world.checkout.display());
        world.detach(&["--name", "w", "--env", &path], "exec sleep 600");
        let copy = |list: &str| {
            world
                .immure(["exec", "w", "--", "sh", "-c", "echo \"$0\" >bin/tar.list", list])
                .run()
                .ok();
            world.cli("cp w:README.md ../../outside/copy")
        };
        let outside = world.outside.display();
        for list in [
            "../escaped".into(),
            format!("{outside}/escaped"),
            format!("link {outside}\nlink/escaped"),
        ] {
            copy(&list).exits(125);
            assert_eq!(world.unconfined("ls -A ../../outside").ok(), "", "{list}");
        }
        copy("plain").exits(0);
        assert_eq!(world.unconfined("ls -A ../../outside").ok(), "copy");
    });
}
