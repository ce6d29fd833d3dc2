//! Real projects run their usual loop inside with no flag. `tests/agents/install` fetches the tools.

use crate::maven::{has_maven_plugins, write_maven_project};
use crate::registry::Registry;
use crate::support::installed;
use crate::support::{Run, World, once};

/// The loop has to pass outside, in a fresh tree, in a recycled one, and after `resume` and `fork`.
fn assert_loop(world: &World, script: &str, success: &str) {
    let on_host = |line: &str| {
        let line = format!("PATH=~/.local/bin:$PATH; {line}");
        let ran = world
            .command("sh")
            .args(["-c", &line])
            .env("LOOP", format!("{script} && echo >>notes"))
            .run();
        assert!(ran.exits(0).stdout.contains(success), "{line}: {ran:?}");
    };
    on_host("sh -c \"$LOOP\" && git add -A && git commit -qm Project");
    for verb in ["run", "run", "fork", "resume"] {
        on_host(&format!("$IMMURE {verb} -- sh -c \"$LOOP\""));
    }
    assert_eq!(world.cli("diff --json").json()["changes"].as_array().unwrap().len(), 1);
}

#[test]
fn uv_run_pytest() {
    let (Some(uv), Some(wheels)) = (installed("uv"), installed("pytest")) else { return };
    once(|world| {
        world.give(&uv.join("bin"), &world.make_dir(world.home.join(".local/bin")));
        let registry = Registry::start(world);
        world.give(&wheels, &registry.root);
        let index = r#"cd ../../outside/registry; for wheel in *.whl; do
            page=$(echo "${wheel%%-*}" | tr A-Z_ a-z-); mkdir "$page"; echo "<a href='../$wheel'>$wheel</a>" >"$page/index.html"; done"#;
        world.unconfined(index).ok();
        world.write("pyproject.toml", format!(
            "[project]\nname = 'demo'\nversion = '1'\n[dependency-groups]\ndev = ['pytest']\n\
             [build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n\
             [tool.uv]\npython-downloads = 'never'\nindex = [{{ url = '{}', default = true }}]\nenvironments = ['sys_platform == \"linux\"']\n",
            registry.url()
        ));
        world.write("src/demo/__init__.py", "ANSWER = 42\n");
        world.write("tests/test_demo.py", "import demo\ndef test_it(): assert demo.ANSWER == 42\n");
        world.write(".gitignore", "__pycache__\n.pytest_cache\n.venv\n");
        assert_loop(world, "uv run pytest", "1 passed");
        let from_checkpoint = "PATH=~/.local/bin:$PATH; $IMMURE run -d --name w -- sleep 600 && $IMMURE checkpoint w && $IMMURE checkpoint w && $IMMURE fork w@1 -- uv run pytest && $IMMURE fork w -- uv run pytest";
        assert!(world.unconfined(from_checkpoint).ok().contains("1 passed"));
    });
}

#[test]
fn vite_optimises_a_new_import_and_builds() {
    let Some(packages) = installed("vite") else { return };
    once(|world| {
        world.give(&packages.join("node_modules"), &world.checkout.join("node_modules"));
        world.write(".gitignore", "node_modules\ndist\n");
        world.write("package.json", r#"{ "type": "module" }"#);
        world.write("index.html", "<script type=module src=/main.js></script>");
        world.write("main.js", "import ms from 'ms'; console.log(ms('1s'))");
        // Each `optimize --force` renames `node_modules/.vite/deps`, as the dev server does.
        assert_loop(world, "npx vite optimize --force && npx vite build", "built in");
    });
}

#[test]
fn mvn_clean_test() {
    if !has_maven_plugins() {
        return;
    }
    once(|world| {
        write_maven_project(world);
        assert_loop(world, "mvn -B clean test", "Tests run: 1");
    });
}
