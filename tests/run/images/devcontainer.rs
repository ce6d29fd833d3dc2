//! `--devcontainer`, and the policy's `setup`.

use std::net::TcpListener;

use serde_json::json;

use super::build::Image;
use crate::support::{World, as_each_user, once};
use crate::text;

const SET_UP: &str = "running the setup";

fn describe(world: &World, file: serde_json::Value) {
    world.write(".devcontainer/devcontainer.json", format!("\u{feff}// A comment.\r\n{file:#}"));
}

#[test]
fn a_dev_container_gives_the_image_user_folder_and_ports_and_its_commands_run_once() {
    as_each_user(|world| {
        Image::busybox("").with_users().load(world, "tools");
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        world.write(
            ".devcontainer/Dockerfile",
            "FROM tools\nARG WORD\nCOPY README.md /\nRUN echo $WORD >/word\n",
        );
        world.write(".gitignore", "node_modules\n");
        world.write("node_modules/of-the-host", "");
        world.write("package.json", "1");
        describe(
            world,
            json!({
                "name": "A project",
                "build": { "dockerfile": "Dockerfile", "context": "..", "args": { "WORD": "${localWorkspaceFolderBasename}" } },
                "remoteUser": "dev",
                "containerEnv": { "HERE": "${containerWorkspaceFolder}" },
                "remoteEnv": { "PATH": "${containerEnv:PATH}:/more" },
                "forwardPorts": [port],
                "onCreateCommand": ["sudo", "touch", "/etc/made here"],
                "postCreateCommand": { "a": "id -un >~/by", "b": "mkdir node_modules; cat package.json >node_modules/made" },
            }),
        );
        let show = "echo $(id -un; pwd; cat /word ~/by ~/.profile; echo; ls /etc/made* node_modules; cat node_modules/made) $HERE; echo $PATH | grep -c /bin:/more; rm ~/by node_modules/made";
        let expected = |made| {
            format!(
                "dev /workspaces/project project dev of the image /etc/made here node_modules: made {made} /workspaces/project\n1"
            )
        };
        assert_eq!(world.sh(&["--devcontainer"], show).says(SET_UP).ok(), expected(1));
        let evidence = world.inspect("last");
        assert_eq!(evidence["changes"]["files"], 0);
        assert!(evidence["published"].to_string().contains(&port.to_string()));

        world.write("source.js", "");
        let cached = world.sh(&["--devcontainer"], &format!("{show}; touch new"));
        assert!(cached.ok() == expected(1) && !cached.stderr.contains("running the"), "{cached:?}");
        world.cli("resume -- ls new /word").ok();
        world.cli("apply").ok();
        assert_eq!(world.unconfined("ls new node_modules/*").ok(), "new\nnode_modules/of-the-host");
        world.write("package.json", "2");
        assert_eq!(world.sh(&["--devcontainer"], show).says(SET_UP).ok(), expected(2));
    });
}

#[test]
fn what_would_reach_the_host_is_never_obeyed_and_what_is_left_out_is_named() {
    once(|world| {
        Image::busybox("").load(world, "tools");
        let outside = text(&world.outside);
        describe(
            world,
            json!({
                "image": "tools",
                "initializeCommand": format!("touch {outside}/ran"),
                "mounts": [format!("source={outside},target=/host,type=bind")],
                "workspaceMount": format!("source={outside},target=/w,type=bind"),
                "runArgs": ["--network=host"],
                "privileged": true,
                "features": { "example/node": {} },
                "postStartCommand": "true",
                "containerEnv": { "LEAK": "${localEnv:HOME}", "OTHER": "${localEnv:HOME:default}" },
            }),
        );
        let ran = world.sh(&["--devcontainer"], "echo [$LEAK] $OTHER $(id -u; ls /w); ! ls /host");
        ran.says("reach the host: initializeCommand, mounts, privileged, runArgs, localEnv")
            .says("not supported: features, postStartCommand");
        assert_eq!(ran.ok(), "[] default 0 README.md");
        assert!(!world.outside.join("ran").exists());

        for (file, cause) in [
            (
                json!({ "dockerComposeFile": "compose.yml", "service": "app" }),
                "compose is not supported",
            ),
            (json!({ "image": format!("{outside}/a.tar") }), "not the name of an image"),
            (
                json!({ "build": { "dockerfile": "Dockerfile", "context": outside } }),
                "outside the checkout",
            ),
            (json!({ "build": { "dockerfile": "../../Dockerfile" } }), "outside the checkout"),
            (json!({ "image": "tools", "workspaceFolder": "/immure" }), "cannot be the workspace"),
            (json!({ "image": "tools", "postCreateCommand": 3 }), "a command is a string"),
            (json!({ "image": "tools", "postCreateCommand": "exit 7" }), "the setup exited 7"),
        ] {
            describe(world, file);
            world.sh(&["--devcontainer"], "true").refused(&[cause]);
        }
    });
}

#[test]
fn setup_commands_run_once_as_root_and_leave_the_worker_as_it_was() {
    once(|world| {
        Image::busybox("").load(world, "tools");
        let policy = world.write(
            world.outside.join("policy.toml"),
            "image = 'tools'\nsetup = ['id -u >/by', 'rm /edition README.md']",
        );
        let flags = ["--policy", text(&policy)];
        let script = "cat /by; id -u; test -f README.md && ! ls /edition && ! touch /by";
        assert_eq!(
            world.sh(&flags, script).says(SET_UP).says("not kept: README.md").ok(),
            "0\n1000"
        );
        assert!(!world.sh(&flags, script).exits(0).stderr.contains(SET_UP));
        world.sh(&["--image=tools"], "ls /edition && ! ls /by").ok();
    });
}
