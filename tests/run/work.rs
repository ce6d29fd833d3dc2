//! Ordinary work goes on inside as it does outside.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Run, World, everywhere, on_each_engine, once};
use crate::{python, text};

#[test]
fn git_commits_moves_stashes_and_rebases_as_the_user() {
    everywhere(|world| {
        let before = world.fingerprint();
        let script = "set -e
            git checkout -qb topic; git mv README.md NOTES.md; git commit -qm Rename
            git checkout -q main; echo 1 > one; git add one; git commit -qm One
            echo 2 >> one; git stash -q; git checkout -q topic; git rebase -q main; git stash pop -q
            git worktree add -q /tmp/linked main; git -C /tmp/linked commit -q --allow-empty -m Linked
            git log --format='%s by %an <%ae>' -2; git log --format=%s -1 main; git status -s; ls";
        assert_eq!(
            world.sh(&[], script).ok(),
            "Rename by Test User <user@example.com>\nOne by Test User <user@example.com>\n\
             Linked\n M one\nNOTES.md\none"
        );
        assert_eq!(world.fingerprint(), before);
    });
}

#[test]
fn git_commits_in_a_checkout_that_is_a_linked_worktree() {
    everywhere(|world| {
        world.unconfined("git worktree add -q -b topic ../linked").ok();
        let before = world.fingerprint();
        let script = "git mv README.md NOTES.md && git commit -qm Rename && \
                      git branch --show-current && git log --format=%s";
        let ran = world.worker(&[], script).current_dir(world.home.join("linked")).run();
        assert_eq!(ran.ok(), "topic\nRename\nStart");
        assert_eq!(world.fingerprint(), before);
    });
}

#[test]
fn c_compiles_and_runs_from_the_workspace_and_from_tmp() {
    everywhere(|world| {
        world.write("main.c", "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", 6 * 7); }\n");
        let ran = world.sh(&[], "cc main.c -o main && ./main && cp main /tmp && /tmp/main");
        assert_eq!(ran.ok(), "42\n42");
    });
}

#[test]
fn python_has_threads_a_process_pool_an_event_loop_and_a_local_server() {
    let program = "\
import asyncio, http.server, multiprocessing, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor
print(sum(ThreadPoolExecutor(4).map(abs, range(10))))
with multiprocessing.get_context('fork').Pool(2) as pool:
    print(sum(pool.map(abs, range(10))))
print(asyncio.run(asyncio.sleep(0, 'loop')))
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f'http://localhost:{server.server_port}/README.md').read().decode())";
    everywhere(|world| {
        assert_eq!(world.sh(&[], &python(program)).ok(), "45\n45\nloop\nA project.")
    });
}

#[test]
fn node_has_files_threads_children_and_a_local_server() {
    let program = "
        const { Worker } = require('worker_threads'), { once } = require('events');
        (async () => {
            console.log(await require('fs').promises.readFile('README.md', 'utf8').then(s => s.trim()));
            const thread = new Worker('require(`worker_threads`).parentPort.postMessage(42)', { eval: true });
            console.log((await once(thread, 'message'))[0]);
            console.log(require('child_process').execSync('echo child').toString().trim());
            const server = require('net').createServer(socket => socket.end('served'));
            await once(server.listen(0, '127.0.0.1'), 'listening');
            const client = require('net').connect(server.address().port, '127.0.0.1');
            console.log(String(await once(client, 'data')), Object.keys(require('os').networkInterfaces()).join());
            server.close();
        })();";
    everywhere(|world| {
        world.write("main.js", program);
        assert_eq!(world.sh(&[], "node main.js").ok(), "A project.\n42\nchild\nserved lo");
    });
}

/// Gives the user this machine's Rust, behind rustup if there is one, and returns its `bin`.
fn install_rust(world: &World) -> PathBuf {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).run().ok();
    let toolchain = world.make_dir(world.home.join(".rustup/toolchains/own"));
    // Hard links, where they are allowed, spare copying most of a gigabyte.
    let bring = |from: &Path, into: &Path| {
        let script = "cp -RLl -- \"$0\" \"$1\" 2>/dev/null || cp -RLf -- \"$0\" \"$1\"";
        Command::new("sh").args(["-c", script]).args([from, into]).run().ok();
    };
    for part in ["bin", "lib"] {
        bring(&Path::new(&sysroot).join(part), &toolchain);
    }
    let rustup = Command::new("sh").args(["-c", "command -v rustup"]).run();
    if rustup.status != 0 {
        return toolchain.join("bin");
    }
    let bin = world.make_dir(world.home.join(".cargo/bin"));
    bring(rustup.ok().as_ref(), &bin);
    for proxy in ["cargo", "rustc"] {
        std::os::unix::fs::symlink("rustup", bin.join(proxy)).unwrap();
    }
    let settings = "version = \"12\"\ndefault_toolchain = \"own\"\n";
    world.write(world.home.join(".rustup/settings.toml"), settings);
    bin
}

#[test]
fn cargo_tests_a_crate_with_a_toolchain_from_the_home_but_without_its_token() {
    everywhere(|world| {
        let path = format!("{}:/usr/bin:/bin", text(&install_rust(world)));
        world.write(world.home.join(".cargo/credentials.toml"), "token = \"dummy\"\n");
        world.write(
            "Cargo.toml",
            "[package]\nname = \"sum\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
        );
        world.write("src/main.rs", "fn main() {}\n#[test]\nfn adds() { assert_eq!(1 + 1, 2) }\n");
        let script = "cargo test --offline --quiet && test ! -e ~/.cargo/credentials.toml && \
                      ! touch \"$(rustc --print sysroot)/planted\"";
        let ran = world.worker(&[], script).env("PATH", path).run();
        assert!(ran.says("Read-only file system").ok().contains("1 passed"));
        assert!(!world.checkout.join("target").exists());
    });
}

#[test]
fn the_worker_is_a_named_user_with_an_empty_home_at_the_hosts_paths() {
    everywhere(|world| {
        let below = world.make_dir("src");
        let script = "pwd; echo ~; id -u; test \"$(whoami)\" = \"$USER\" && ls -A ~ && \
                      getent passwd $USER | cut -d: -f6 && mkdir ~/.cache && umask";
        let ran = world.worker(&[], script).current_dir(&below).run();
        let (home, umask) = (text(&world.home), world.unconfined("umask").ok());
        assert_eq!(ran.ok(), format!("{}\n{home}\n1000\nproject\n{home}\n{umask}", text(&below)));
    });
}

#[test]
fn directories_rename_files_link_and_archives_unpack() {
    everywhere(|world| {
        world.write("old/deep/file", "content\n");
        let renames =
            python("import os; os.rename('old', 'new'); os.link('new/deep/file', 'twin')");
        let script = format!(
            "set -e; {renames} tar -c --owner=0 --group=0 new | tar -x -C /tmp; cat twin /tmp/new/deep/file"
        );
        assert_eq!(world.sh(&[], &script).ok(), "content\ncontent");
    });
}

#[test]
fn linked_and_dangling_dotfiles_and_a_linked_home_do_not_stop_a_run() {
    once(|world| {
        world.unconfined("ln -s nowhere ~/.ssh; ln -s .netrc ~/.netrc; ln -s nowhere .exrc; ln -s home ~/../link").ok();
        let mut worker = world.worker(&[], "cd ~/project && cat README.md && readlink .exrc");
        assert_eq!(worker.env("HOME", world.dir.join("link")).run().ok(), "A project.\nnowhere");
    });
}

#[test]
fn streams_carry_any_bytes_and_can_be_reopened_by_name() {
    everywhere(|world| {
        let script = "head -c 3000000 /dev/urandom > ../../outside/in
            $IMMURE run -q -- sh -c 'cat /dev/stdin > /dev/stdout; echo aside > /dev/stderr' \
                < ../../outside/in | cmp - ../../outside/in";
        let ran = world.unconfined(script);
        assert_eq!(ran.exits(0).stderr, "aside\n");
    });
}

#[test]
fn a_reader_that_leaves_ends_the_worker_as_in_a_shell() {
    on_each_engine(|world| {
        let ran = world.unconfined("{ $IMMURE run -q -- yes; echo $? >&2; } | head -1");
        assert_eq!((ran.ok().as_str(), ran.stderr.as_str()), ("y", "141\n"));
    });
}

#[test]
fn orphans_are_reaped_while_the_worker_runs() {
    on_each_engine(|world| {
        let script =
            "orphan=$(sh -c 'true & echo $!'); while test -e /proc/$orphan; do sleep 0.02; done";
        world.sh(&["--timeout", "60s"], script).ok();
    });
}
