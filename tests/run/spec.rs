//! `spec` is a valid OCI runtime spec, and states the whole confinement.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{self, Run, as_each_user, once};
use crate::{assert_nothing_is_left, text};

/// From Debian's golang-github-opencontainers-specs-dev.
const SCHEMA: &str =
    "/usr/share/gocode/src/github.com/opencontainers/runtime-spec/schema/config-schema.json";

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap()).collect()
}

#[test]
fn it_validates_against_the_oci_runtime_schema() {
    if !Path::new(SCHEMA).exists() {
        return support::unproved("the OCI runtime schema is not installed");
    }
    let mut schemas = boon::Schemas::new();
    let schema = boon::Compiler::new().compile(SCHEMA, &mut schemas).unwrap();
    as_each_user(|world| {
        let mut spec = world.immure(["spec", "--write", text(&world.outside)]).run().json();
        schemas.validate(&spec, schema).unwrap_or_else(|error| panic!("{error:#}"));
        spec["linux"]["namespaces"][0]["type"] = json!("invented");
        assert!(schemas.validate(&spec, schema).is_err());
        assert_nothing_is_left(world);
    });
}

#[test]
fn it_states_each_protection() {
    as_each_user(|world| {
        let spec = world.cli("spec").json();
        let (process, linux) = (&spec["process"], &spec["linux"]);
        let mut namespaces = each(&linux["namespaces"], "type");
        namespaces.sort_unstable();
        assert_eq!(namespaces, ["cgroup", "ipc", "mount", "network", "pid", "user", "uts"]);
        assert!(!linux["namespaces"].to_string().contains("path"));
        for set in ["bounding", "effective", "inheritable", "permitted", "ambient"] {
            assert_eq!(process["capabilities"][set], json!([]), "{set}");
        }
        assert_eq!(
            (&process["noNewPrivileges"], &spec["root"]["readonly"]),
            (&json!(true), &json!(true))
        );
        assert_eq!((&process["env"], &process["user"]["uid"]), (&json!([]), &json!(1000)));
        for map in ["uidMappings", "gidMappings"] {
            assert_eq!(linux[map], json!([{ "containerID": 1000, "hostID": 0, "size": 1 }]));
        }
        assert_ne!(spec["annotations"]["immure.host-uid"].as_str().unwrap(), "0");

        let rules = linux["seccomp"]["syscalls"].as_array().unwrap();
        for call in
            ["unshare", "setns", "mount", "ptrace", "io_uring_setup", "clone3", "keyctl", "bpf"]
        {
            let names = |rule: &&Value| rule["names"].as_array().unwrap().contains(&json!(call));
            assert_eq!(rules.iter().find(names).unwrap()["action"], "SCMP_ACT_ERRNO", "{call}");
        }
    });
}

#[test]
fn its_mounts_are_those_of_a_run_and_only_the_private_ones_are_writable() {
    once(|world| {
        let flags = ["--limits", "rlimit", "--read", text(&world.outside)];
        let spec = world.immure(["spec"]).args(flags).run().json();
        let mounts = spec["mounts"].as_array().unwrap();
        let is_writable =
            |mount: &&Value| !mount["options"].as_array().unwrap().contains(&json!("ro"));
        let writable: Value = mounts.iter().filter(is_writable).cloned().collect();
        let mut writable = each(&writable, "destination");
        writable.retain(|target| {
            ![&world.home, &world.checkout].iter().any(|own| text(own) == *target)
        });
        assert_eq!(writable, ["/dev", "/dev/pts", "/dev/shm", "/proc", "/tmp"]);

        world.sh(&flags, "true").ok();
        let evidence = world.inspect("last");
        let comes_with_its_parent = |target: &&str| {
            ["/dev/", "/proc/", "/usr/"].iter().any(|parent| target.starts_with(parent))
        };
        let [mut seen, mut stated] =
            [each(&evidence["observed"]["mounts"], "target"), each(&spec["mounts"], "destination")];
        stated.push("/");
        for list in [&mut seen, &mut stated] {
            list.retain(|target| !comes_with_its_parent(target));
            list.sort_unstable();
        }
        assert_eq!(seen, stated);
    });
}
