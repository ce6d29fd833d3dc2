//! `--packages`, with each real client and a private registry. Every client is configured to use
//! only that registry.

use std::path::Path;

use crate::registry::Registry;
use crate::support::{Ran, Run, Who, World, across, is_root, on_each_engine, once};
use crate::{TOKEN, as_user, inside, node_modules, outside, provide, receipts};

/// Runs `script` inside and then outside, where it must print the same.
fn as_outside(world: &World, registry: &Registry, flag: &str, path: &str, script: &str) -> String {
    let search = format!("{path}:{}/.local/bin:/usr/bin:/bin", world.home.display());
    let leaked = format!(
        "set -e; {script}\n! {{ env; cat ~/.npmrc ~/.netrc ~/.config/*/* ~/.cargo/*.toml ~/.m2/*.xml; }} 2>/dev/null | grep {TOKEN}"
    );
    let printed = as_user(world, world.worker(&[flag], &leaked)).env("PATH", &search).run().ok();
    assert_eq!(world.inspect("last")["relay"]["refusals"], serde_json::json!([]));
    // A Cargo registry asks for its token at its download host too.
    assert!(
        registry.files.requests().iter().all(|request| request.header("authorization").is_some()
            == request.second_word().ends_with(".crate"))
    );
    let trust = ["SSL_CERT_FILE", "NPM_CONFIG_CAFILE", "PIP_CERT", "CARGO_HTTP_CAINFO"]
        .map(|name| (name, world.outside.join("ca.pem")));
    assert_eq!(
        printed,
        as_user(world, world.command("sh"))
            .args(["-ec", script])
            .env("PATH", search)
            .envs(trust)
            .run()
            .ok()
    );
    printed
}

fn with_npm(world: &World) -> Registry {
    let registry = Registry::start(world);
    registry.publish_npm(world);
    let (url, address) = (&registry.url, registry.index.address);
    world.write(world.home.join(".npmrc"), format!("\u{feff}registry={url}/absent/\r\n@corp:registry = {url}/npm/\r\n//{address}/:_authToken=${{HOST_TOKEN}}\r\naudit=false\nfetch-retries=0\nupdate-notifier=false\n"));
    world.write(
        "package.json",
        r#"{"name": "@corp/app", "version": "1.0.0", "dependencies": {"@corp/greeting": "*"}}"#,
    );
    registry
}

const NPM: &str = "npm install >&2; node -e 'require(\"@corp/greeting\")'";

#[test]
fn npm_installs_a_scoped_private_package_with_the_lock_file_of_outside() {
    on_each_engine(|world| {
        let registry = with_npm(world);
        assert!(
            as_outside(
                world,
                &registry,
                "--packages",
                "",
                &format!("{NPM}; cat package-lock.json")
            )
            .starts_with("2.0.0")
        );
        // The lock file leads straight to the tarball.
        assert_eq!(
            inside(
                world,
                &["--packages", "--caches=none"],
                "npm ci >&2; node -e 'require(\"@corp/greeting\")'"
            )
            .ok(),
            "2.0.0"
        );
    });
}

#[test]
fn pnpm_does_too() {
    once(|world| {
        let (registry, Some(modules)) = (with_npm(world), node_modules(world)) else { return };
        std::os::unix::fs::symlink(
            modules.join("pnpm/bin/pnpm.cjs"),
            world.make_dir(world.home.join(".local/bin")).join("pnpm"),
        )
        .unwrap();
        let script = "pnpm install >&2; node -e 'require(\"@corp/greeting\")'; cat pnpm-lock.yaml";
        assert!(as_outside(world, &registry, "--packages=npm", "", script).starts_with("2.0.0"));
    });
}

#[test]
fn nothing_is_published_or_asked_of_the_account_and_the_workers_own_token_is_dropped() {
    once(|world| {
        let registry = with_npm(world);
        let script = format!("echo //{}/npm/:_authToken=attacker >>~/.npmrc; npm view @corp/greeting version
            if npm publish || npm whoami --registry {1}/npm/ || curl -f {1}/npm/@corp%2fgreeting?write=true || curl -f {1}/npm/user; then exit 9; fi
            curl -fso /dev/null -X GET -d smuggled -b own=1 {1}/npm/@corp%2fgreeting", registry.index.address, registry.url);
        assert_eq!(
            inside(world, &["--packages=npm"], &script)
                .says("it allows only downloads")
                .says("refused GET")
                .ok(),
            "2.0.0"
        );
        for request in registry.index.requests() {
            assert!(
                request.line.starts_with("GET /npm/")
                    && !request.line.contains(['?', '-'])
                    && request.body.is_empty()
                    && request.header("cookie").is_none(),
                "{request:?}"
            );
            assert_eq!(request.header("authorization"), Some(format!("Bearer {TOKEN}")));
        }
    });
}

fn with_pip(world: &World, files_host: &str, index: &str) -> Option<Registry> {
    let registry = Registry::start(world);
    registry.publish_wheels(world, files_host);
    let address = registry.index.address;
    world.write(world.home.join(".config/pip/pip.conf"), format!("[global]\ndisable-pip-version-check = true\nindex-url = https://me:{TOKEN}@{address}/{index}"));
    world.write(
        world.home.join(".config/uv/uv.toml"),
        format!("index = [{{ url = 'https://{address}/{index}', default = true }}]"),
    );
    world.write(world.home.join(".netrc"), format!("machine other login no password no\nmachine 127.0.0.2\n  login me\n  password {TOKEN}\n"));
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['greeting']\n[tool.uv]\npython-downloads = 'never'");
    provide(world, "uv", &["uv"]).then_some(registry)
}

const PIP: &str = "python3 -m pip install -q --target ~/site greeting; python3 ~/site/greeting.py";
const UV: &str = "uv run -q python -m greeting";

#[test]
fn pip_and_uv_download_from_a_host_that_the_index_names() {
    once(|world| {
        let Some(registry) = with_pip(world, "127.0.0.2", "simple") else { return };
        assert!(
            as_outside(world, &registry, "--packages", "", &format!("{PIP}; {UV}; cat uv.lock"))
                .starts_with("2.0.0\n2.0.0")
        );
        assert_eq!(
            inside(
                world,
                &["--packages=pip", "--caches=none"],
                "uv run -q --frozen python -m greeting"
            )
            .ok(),
            "2.0.0"
        );
    });
}

#[test]
fn a_download_host_is_found_by_name_and_serves_only_what_is_listed() {
    once(|world| {
        let Some(registry) = with_pip(world, "files.test", "simple") else { return };
        let url = registry.files_url("files.test");
        let script = format!(
            "for file in greeting-1.0.0-py3-none-any.whl greeting-9-py3-none-any.whl other; do curl --noproxy '*' -so /dev/null -w '%{{http_code}} ' {url}/$file; done"
        );
        assert_eq!(inside(world, &["--packages=pip"], &script).ok(), "200 403 403 ");
        assert_eq!(registry.files.requests().len(), 1);
    });
}

#[test]
fn min_age_hides_new_versions_and_the_worker_cannot_get_around_it() {
    const AGE: &str = "--min-age=7d";
    let refused = |ran: Ran| assert_eq!(ran.ok(), "403");
    once(|world| {
        let registry = with_npm(world);
        assert_eq!(
            inside(
                world,
                &[AGE, "--packages"],
                &format!("{NPM}; npm view @corp/greeting version; ! npm install @corp/greeting@2")
            )
            .ok(),
            "1.0.0\n1.0.0"
        );
        let allow = format!("--allow={}", registry.index.address);
        let status =
            |path: &str| format!("curl -so /dev/null -w %{{http_code}} {}/{path}", registry.url);
        refused(inside(world, &[AGE, "--packages"], &status("greeting-2.0.0.tgz")));
        for path in ["npm/@corp/greeting/-/greeting-2.0.0.tgz", "npm/@corp%2fgreeting/2.0.0"] {
            refused(inside(world, &[AGE, "--packages", &allow], &status(path)));
        }
        // The rest of the host is the tunnel's, and gets no login.
        assert_eq!(inside(world, &[AGE, "--packages", &allow], &status("elsewhere")).ok(), "401");
        inside(world, &["--packages", "--min-age=7"], "true").refused(&["like 7d"]);
    });
    once(|world| {
        let Some(registry) = with_pip(world, "files.test", "simple") else { return };
        let flags = [AGE, "--packages=pip"];
        let as_html = format!(
            "curl -s -H 'Accept: text/html' {}/simple/greeting/ | grep -c 2.0.0 || true",
            registry.url
        );
        assert_eq!(
            inside(world, &flags, &format!("{PIP}; {UV}; {as_html}")).ok(),
            "1.0.0\n1.0.0\n0"
        );
        refused(inside(
            world,
            &flags,
            &format!(
                "curl -so /dev/null -w %{{http_code}} {}/simple/greeting/ >&2; curl -so /dev/null -w %{{http_code}} {}/greeting-2.0.0-py3-none-any.whl",
                registry.url,
                registry.files_url("files.test")
            ),
        ));
        with_pip(world, "files.test", "timeless");
        inside(world, &flags, PIP).exits(1);
        assert!(world.cli("receipts last --json").ok().contains("does not say when"));
    });
}

#[test]
fn cargo_builds_from_a_private_mirror_and_cannot_publish() {
    // The toolchain that builds these tests may be out of another user's reach.
    across(&[if is_root() { Who::Root } else { Who::User }], &["crun"], |world| {
        let (registry, bin) =
            (Registry::start(world), Path::new(env!("CARGO")).parent().unwrap().to_str().unwrap());
        registry.publish_crate(world);
        let settings = format!(
            "source.crates-io.replace-with = 'corp'\n[registries.corp]\nindex = 'sparse+{}/cargo/'\ncredential-provider = 'cargo:token'",
            registry.url
        );
        world.write(world.home.join(".cargo/config.toml"), settings);
        world.write(
            world.home.join(".cargo/credentials.toml"),
            format!("registries.corp.token = '{TOKEN}'"),
        );
        world.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\ngreeting = '1'");
        world.write("src/main.rs", "fn main() { println!(\"{}\", greeting::TEXT) }");
        let publish = format!(
            "curl -so /dev/null -w %{{http_code}} -T Cargo.toml {}/api/v1/crates/new",
            registry.url
        );
        assert_eq!(inside(world, &["--packages"], &publish).ok(), "403");
        assert!(
            as_outside(world, &registry, "--packages", bin, "cargo run -q; cat Cargo.lock")
                .starts_with("1.0.0")
        );
    });
}

#[test]
fn go_follows_its_proxys_redirect_and_each_download_takes_a_use() {
    once(|world| {
        let registry = Registry::start(world);
        registry.publish_module(world);
        outside(
            world,
            &format!(
                "go env -w GOSUMDB=off GOFLAGS=-modcacherw GOPROXY=https://me:{TOKEN}@{}/go",
                registry.index.address
            ),
        )
        .ok();
        world.write("go.mod", "module app\ngo 1.18\n");
        world.write("main.go", "package main\nimport (\"fmt\"; \"corp.test/greeting\")\nfunc main() { fmt.Println(greeting.Text) }\n");
        let once_only = crate::policy(world, "[[grant]]\nid = 'p'\nkind = 'packages'\nuses = 1");
        inside(world, &[&once_only], "go mod tidy").says("grant_already_consumed").exits(1);
        assert!(
            as_outside(world, &registry, "--packages", "", "go mod tidy; go run .; cat go.sum")
                .starts_with("1.0.0")
        );
        assert!(receipts(world).iter().any(|line| line.ends_with("/module.zip acknowledged")));
    });
}

#[test]
fn maven_resolves_through_the_users_mirror_with_its_servers_login() {
    once(|world| {
        let registry = Registry::start(world);
        registry.publish_pom(world);
        world.write(world.home.join(".m2/settings.xml"), format!("<?xml version='1.0'?><settings xmlns='urn:settings'><!-- Ours -->
            <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{}/maven</url></mirror></mirrors>
            <servers><server><id>corp</id><username>me</username><password>${{env.HOST_TOKEN}}</password></server></servers>
            <profiles><profile><id>p</id><properties><key>{TOKEN}</key></properties></profile></profiles></settings>", registry.url));
        world.write("pom.xml", "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
            <parent><groupId>corp</groupId><artifactId>parent</artifactId><version>1.0.0</version><relativePath/></parent></project>");
        let script = format!(
            "mvn -B validate | grep -c 'Downloaded from corp'; ! grep {TOKEN} ~/.m2/settings.xml"
        );
        assert_eq!(inside(world, &["--packages"], &script).ok(), "1");
    });
}

#[test]
fn a_project_without_packages_and_a_tool_that_is_missing_refuse_the_run() {
    once(|world| {
        inside(world, &["--packages"], "true").refused(&["--packages npm,pip"]);
        world
            .worker(&["--packages=go"], "true")
            .env("PATH", "/absent")
            .run()
            .refused(&["no program `go`"]);
    });
}
