//! Programs that lean on what a confinement is apt to take away.

use crate::support::{everywhere, on_each_engine};

#[test]
fn denied_calls_give_the_errno_that_makes_programs_fall_back() {
    on_each_engine(|world| {
        let script = "import ctypes, errno, threading
libc = ctypes.CDLL(None, use_errno=True)
for clone3_then_io_uring_setup in 435, 425:
    libc.syscall(clone3_then_io_uring_setup, 0, 0)
    print(errno.errorcode[ctypes.get_errno()])
threading.Thread(target=print, args=['a thread']).start()
";
        world.write("calls.py", script);
        assert_eq!(world.sh(&[], "python3 calls.py").ok(), "ENOSYS\nENOSYS\na thread");
        let node = r#"UV_USE_IO_URING=1 node -e 'fs.promises.readFile("README.md", "utf8").then(console.log)'"#;
        assert_eq!(world.sh(&[], node).ok(), "A project.");
    });
}

#[test]
fn process_pools_event_loops_terminals_and_local_servers_work() {
    on_each_engine(|world| {
        let script = "import asyncio, multiprocessing, os, socket, sqlite3
from multiprocessing import shared_memory
async def serve():
    server = await asyncio.start_server(lambda _, writer: writer.write(b'served\\n'), 'localhost', 8000)
    reader, _ = await asyncio.open_connection(socket.gethostname(), 8000)
    print((await reader.readline()).decode(), end='')
print(multiprocessing.Pool(2).map(abs, [-1, -2]))
shared_memory.SharedMemory(create=True, size=1 << 20).unlink()
socket.socket(socket.AF_UNIX).bind('in-the-workspace.socket')
print(os.isatty(os.openpty()[1]), sqlite3.connect('db').execute('pragma journal_mode=wal').fetchone())
asyncio.run(serve())
";
        world.write("work.py", script);
        assert_eq!(world.sh(&[], "python3 work.py").ok(), "[1, 2]\nTrue ('wal',)\nserved");
    });
}

#[test]
fn git_commits_stashes_moves_and_rebases_in_the_users_name() {
    everywhere(|world| {
        let script = "set -e; exec 3>&1 >&2
            git checkout -b topic; git mv README.md READ.md; git commit -m Move
            git checkout main; echo more >>README.md; git stash; git stash pop; git commit -am More
            git rebase main topic; git gc
            git log --format='%s by %an <%ce>' -2 >&3; cat READ.md >&3";
        let by = "by Test User <user@example.com>";
        assert_eq!(world.sh(&[], script).ok(), format!("Move {by}\nMore {by}\nA project.\nmore"));
    });
}

#[test]
fn directories_are_renamed_and_files_linked_across_them_without_exdev() {
    on_each_engine(|world| {
        world.write("src/deep/file", "kept\n");
        world.write("lib/other", "");
        let calls = "os.rename('src', 'lib/moved'); os.link('lib/moved/deep/file', 'linked')";
        let script =
            format!("python3 -c \"import os; {calls}\" && stat -c %h linked && cat linked");
        assert_eq!(world.sh(&[], &script).ok(), "2\nkept");
    });
}

#[test]
fn tar_whoami_ssh_a_cache_in_the_home_and_a_program_in_tmp_work() {
    everywhere(|world| {
        world.unconfined("tar --owner=1234 --group=1234 -cf foreign.tar README.md").ok();
        let script = r#"set -e
            mkdir -p ~/.cache/unpacked; tar -xpf foreign.tar -C ~/.cache/unpacked; cp -a ~/.cache/unpacked /tmp
            [ "$(whoami)" = "$USER" ]; id -gn >/dev/null
            ssh -G example.test 2>&1 | grep -qx "user $USER"
            printf '#!/bin/sh\ncat /tmp/unpacked/README.md' >/tmp/program; chmod +x /tmp/program
            bash -c 'cat <(/tmp/program) >/dev/stdout' | awk 1"#;
        assert_eq!(world.sh(&[], script).ok(), "A project.");
    });
}

#[test]
fn linked_and_dangling_dotfiles_do_not_stop_set_up() {
    on_each_engine(|world| {
        let script = "set -e; mkdir ~/dotfiles; mv ~/.gitconfig ~/dotfiles; ln -s dotfiles/.gitconfig ~
            for name in .bashrc .ssh .cargo .npmrc .claude .config .local; do ln -s nowhere ~/$name; done
            ln -s .aws ~/.aws; ln -s nowhere .env; ln -s nowhere node_modules; ln -s ../nowhere .vscode";
        world.unconfined(script).ok();
        let before = world.fingerprint();
        assert_eq!(
            world.sh(&[], "git config user.name; readlink .vscode").ok(),
            "Test User\n../nowhere"
        );
        assert_eq!(world.fingerprint(), before);
    });
}

#[test]
fn long_home_state_and_checkout_paths_work() {
    everywhere(|world| {
        let long = |name: &str| {
            world.make_dir(world.dir.join(name).join("x".repeat(200)).join("y".repeat(200)))
        };
        let (home, state, checkout) = (long("h"), long("s"), long("c"));
        let script = format!(
            "set -e; export HOME={} IMMURE_HOME={}; cd {}
            $IMMURE run --detach --timeout 2m --name long -- sleep 600 >/dev/null
            $IMMURE exec long -- sh -c 'touch ~/file made && immure grants' >/dev/null
            $IMMURE stop long; $IMMURE apply long >/dev/null; ls",
            home.display(),
            state.display(),
            checkout.display()
        );
        assert_eq!(world.unconfined(&script).ok().lines().last(), Some("made"));
    });
}

#[test]
fn orphans_are_reaped_and_the_end_of_a_thread_kills_nothing() {
    on_each_engine(|world| {
        let script = "import subprocess, threading
children = []
thread = threading.Thread(target=lambda: children.append(subprocess.Popen('cat', stdin=subprocess.PIPE)))
thread.start(); thread.join()
children[0].communicate(b'alive\\n')
";
        world.write("threads.py", script);
        // A zombie keeps its entry, so only a reaped orphan lets the loop end.
        let orphan = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.1; done";
        let ran = world.sh(&["--timeout", "60s"], &format!("{orphan}; python3 threads.py"));
        assert_eq!(ran.ok(), "alive");
    });
}

#[test]
fn a_server_on_localhost_is_found_whichever_family_it_took() {
    on_each_engine(|world| {
        let program = "http.createServer((_, reply) => reply.end('served')).listen(8000, 'localhost', async () => {
            console.log(await (await fetch('http://localhost:8000/')).text()); process.exit() })";
        assert_eq!(world.sh(&[], &format!("node -e \"{program}\"")).ok(), "served");
    });
}
