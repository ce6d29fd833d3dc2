//! Everyday commands that read the system's settings.

use crate::compare;
use crate::server::Server;

#[test]
fn man_formats_a_page() {
    compare(|work| {
        work.file("man/man1/demo.1", ".TH DEMO 1\n.SH NAME\ndemo \\- a page\n")
            .prints("a page", "manpath -g; MANWIDTH=60 man -M man demo");
    });
}

#[test]
fn fontconfig_picks_the_same_fonts() {
    compare(|work| {
        work.prints(
            ".ttf",
            "for family in sans serif monospace; do fc-match $family; done; fc-list | sort | cksum",
        )
    });
}

#[test]
fn the_processors_the_clock_and_the_libraries_are_described_alike() {
    compare(|work| {
        work.prints("libc.so", "lscpu | grep -e 'CPU(s):' -e Thread -e Model -e L2 | grep -v NUMA; nproc --all; getconf _NPROCESSORS_ONLN
            date -d @0; . /etc/os-release; echo $ID; cat /etc/debian_version; /sbin/ldconfig -p | sort; getent protocols tcp");
    });
}

#[test]
fn gpg_starts_its_agent_and_signs() {
    compare(|work| {
        work.prints("A project.", "trap 'gpgconf --kill all' EXIT
            gpg -q --batch --passphrase '' --quick-generate-key demo ed25519; gpg --sign <README.md | gpg -q --decrypt");
    });
}

#[test]
fn tmux_runs_a_session_with_sqlite_in_it() {
    compare(|work| {
        work.prints(
            "wal\n42",
            "tmux -S socket new-session -d \"sqlite3 db 'pragma journal_mode=wal; select 42' >out\"
            until [ \"$(wc -l <out)\" = 2 ]; do sleep 0.1; done; cat out",
        );
    });
}

#[test]
fn curl_wget_openssl_and_busybox_reach_a_server() {
    compare(|work| {
        work.with_https().prints("hello", "curl -sS https://$HOST:$PORT/
            openssl s_client -verify_return_error -connect $HOST:$PORT </dev/null 2>&1 | grep -m1 Verification");
    });
    compare(|work| {
        work.granted(Server::web().port()).prints(
            "hellohello",
            "wget -qO- http://$HOST:$PORT/; busybox wget -Y off -qO- http://$HOST:$PORT/",
        );
    });
}
