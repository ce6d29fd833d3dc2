//! Dockerfiles, which a checkout supplies and so may be hostile.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::build::Image;
use crate::support::{Ran, Run, World, as_each_user, once};
use crate::text;

const BUILT: &str = "running the build";

fn run(world: &World, flags: &[&str], script: &str) -> Ran {
    world.sh(&[&["--image", "./Dockerfile"], flags].concat(), script)
}

#[test]
fn a_dockerfile_is_built_once_and_again_when_what_it_reads_has_changed() {
    as_each_user(|world| {
        Image::busybox("base").with_users().load(world, "tools");
        // As Notepad saves it.
        let dockerfile = "\u{feff}ARG BASE=tools\nFROM $BASE AS first\nARG WORD=plain\nRUN echo $WORD >/word\n\
            FROM localhost/tools\nCOPY --from=first /word /\nCOPY --chown=dev src/ /app/\nRUN --network=none rm /edition\nUSER dev\nENV SET=yes\nWORKDIR /app\n";
        world.write("Dockerfile", dockerfile.replace('\n', "\r\n"));
        world.write("src/file", "one");
        let show = "echo $SET $(cat /word /app/file) $(env | grep -c APT_CONFIG); ! ls /edition";
        assert_eq!(run(world, &[], show).says(BUILT).ok(), "yes plain one 0");

        world.write("README.md", "No step reads this.");
        world.write("src/file", "one");
        let unchanged = run(world, &["--user=@image", "--no-checkout"], "pwd; id -u");
        assert!(
            unchanged.ok() == "/app\n1500" && !unchanged.stderr.contains(BUILT),
            "{unchanged:?}"
        );
        world.write("src/file", "two");
        assert_eq!(run(world, &[], show).says("Using cache").ok(), "yes plain two 0");
        assert_eq!(run(world, &["--build-arg=WORD=given"], show).ok(), "yes given two 0");
        let id = world.cli("build --build-target first").says(BUILT).ok();
        assert_eq!(world.sh(&["--image", &id], "cat /edition /word").ok(), "baseplain");
        assert!(!world.cli("build --rebuild").says(BUILT).stderr.contains("Using cache"));
        assert_eq!(world.cli("gc --json").json()["kept"], serde_json::json!([]));
    });
}

#[test]
fn a_step_is_confined_as_a_worker_is_and_reaches_only_what_is_granted() {
    as_each_user(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let _ = client
                    .read(&mut [0; 999])
                    .and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved"));
            }
        });
        Image::busybox("").load(world, "tools");
        let private = world.write(world.outside.join("private"), "canary");
        world.write(".env", "canary");
        world.write("hidden.txt", "canary");
        let probes = [
            format!("wget -Y off -qO- http://127.0.0.1:{port}/"),
            format!("cat {}", text(&private)),
            "unshare -U id".into(),
            "cat .env".into(),
            "cat hidden.txt".into(),
        ];
        probes.iter().for_each(|probe| drop(world.unconfined(&format!("busybox {probe}")).ok()));
        let steps = Vec::from_iter(
            probes
                .iter()
                .map(|probe| format!("{probe} >/dev/null 2>&1 && echo through || echo denied")),
        )
        .join("; ");
        world.write("Dockerfile", format!(
            "FROM tools\nCOPY . /src\nWORKDIR /src\nRUN ({steps}; grep -E '^(CapBnd|NoNewPrivs)' /proc/self/status) >/found\n"
        ));
        let found = |flags: &[&str]| {
            run(world, &[flags, &["--hide=hidden.txt", "--rebuild"]].concat(), "echo $(cat /found)")
                .ok()
        };
        let status = "CapBnd: 0000000000000000 NoNewPrivs: 1";
        assert_eq!(found(&[]), format!("denied denied denied denied denied {status}"));
        assert_eq!(
            found(&["--port", &port.to_string()]),
            format!("through denied denied denied denied {status}")
        );

        let builds = world.cli("ps --all --json --label immure.job=build").json();
        let receipts = |build: &serde_json::Value| {
            world.cli(&format!("receipts --json {}", build["id"].as_str().unwrap())).ok()
        };
        let all = Vec::from_iter(builds.as_array().unwrap().iter().map(receipts)).concat();
        assert!(all.contains(&port.to_string()), "{all}");
    });
}

#[test]
fn a_dockerfile_reads_no_file_of_the_host_and_pulls_only_from_a_registry_that_the_user_named() {
    once(|world| {
        let registry = Image::busybox("pulled").serve(world);
        let archive = Image::busybox("").save(world, &[]);
        for base in [
            format!("docker-archive:{}", text(&archive).replace(' ', "")),
            "oci:/tmp".into(),
            "/a.tar".into(),
        ] {
            world.write("Dockerfile", format!("FROM {base}\n"));
            run(world, &[], "true").refused(&["not the name of an image"]);
        }
        world.write("Dockerfile", format!("FROM {}/tools\nRUN touch /built\n", registry.address));
        run(world, &[], "true")
            .refused(&["neither your registries.conf nor a grant", "immure build --image"]);
        registry.configure(world);
        assert_eq!(run(world, &[], "cat /edition /built").ok(), "pulled");

        let outside = world.write(world.outside.join("Dockerfile"), "canary\n");
        world
            .unconfined(&format!(
                "ln -s {} Dockerfile.link; ln -s {} dir; mkfifo Dockerfile.fifo",
                text(&outside),
                text(&world.outside)
            ))
            .ok();
        for (name, cause) in [
            ("Dockerfile.link", "leads it out"),
            ("dir/Dockerfile", "leads it out"),
            ("Dockerfile.fifo", "no readable file"),
        ] {
            let ran = world.sh(&["--image", name], "true");
            ran.refused(&[cause]);
            assert!(!ran.stderr.contains("canary"));
        }
    });
}

#[test]
fn a_failed_build_says_why_as_text_and_starts_no_worker() {
    once(|world| {
        Image::busybox("").load(world, "tools");
        world.write("Dockerfile", "FROM tools\nRUN echo -e '\\033]0;title\\007' >&2; exit 3\n");
        let ran = run(world, &[], "echo ran");
        ran.refused(&["the build exited", "immure logs", "title"]);
        assert!(ran.stdout.is_empty() && !ran.stderr.contains('\x1b'));
        world.write(".env", "");
        for (step, remedy) in [
            ("COPY .env /", "lacks secret files"),
            ("RUN busybox chmod 440 /edition; echo >>/edition", "chmod u+w"),
        ] {
            world.write("Dockerfile", format!("FROM tools\n{step}\n"));
            run(world, &[], "true").refused(&[remedy]);
        }
        world.sh(&["--image=tools", "--build-arg=A=1"], "true").refused(&["no Dockerfile"]);
        world.write("Dockerfile", "FORM tools\n");
        run(world, &[], "true").refused(&["line 1"]);
        world
            .immure(["run", "--remote=far", "--image=Dockerfile", "--", "true"])
            .run()
            .refused(&["cannot be used with --remote"]);
    });
}

#[test]
fn a_file_that_only_an_onbuild_step_copies_is_watched_too() {
    once(|world| {
        Image::busybox("").load(world, "tools");
        let mut triggered = Image::busybox("");
        triggered.settings["OnBuild"] = serde_json::json!(["COPY file /"]);
        triggered.load(world, "triggered");
        for dockerfile in ["FROM tools AS a\nONBUILD COPY file /\nFROM a\n", "FROM triggered\n"] {
            world.write("Dockerfile", dockerfile);
            for text in ["one", "two"] {
                world.write("file", text);
                assert_eq!(run(world, &[], "cat /file").ok(), text);
            }
        }
    });
}
