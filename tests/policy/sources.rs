use crate::support::{Run, once};
use crate::{marking, show_mark};

#[test]
fn flags_win_over_the_policy_and_that_over_the_configuration() {
    once(|world| {
        let configuration = "env.set = { A = 'config', B = 'config', C = 'config' }";
        world.write(world.home.join(".config/immure/config.toml"), configuration);
        world.write("immure.toml", "env.set = { B = 'policy', C = 'policy' }");
        world.cli("trust").ok();
        assert_eq!(world.sh(&["--env", "C=flag"], "echo $A $B $C").ok(), "config policy flag");
    });
}

#[test]
fn the_engine_variable_stands_between_the_flag_and_the_policy() {
    once(|world| {
        world.write("immure.toml", "engine = 'podman'");
        world.cli("trust").ok();
        for (variable, flags, engine) in [
            ("", &[][..], "podman"),
            ("crun", &[], "crun"),
            ("nonsense", &["--engine", "crun"], "crun"),
        ] {
            world.worker(flags, "true").env("IMMURE_ENGINE", variable).run().ok();
            assert_eq!(world.inspect("last")["engine"], engine);
        }
        world
            .worker(&[], "true")
            .env("IMMURE_ENGINE", "nonsense")
            .run()
            .refused(&["IMMURE_ENGINE"]);
    });
}

#[test]
fn relative_paths_start_at_the_file_that_holds_them() {
    once(|world| {
        let near = world.write(world.outside.join("data/near"), "near\n");
        world.write(world.home.join("sets/far"), "far\n");
        world.write(world.outside.join("own.toml"), "filesystem.read = ['data', '~/sets']");
        let script = format!("cat {} ~/sets/far", near.display());
        assert_eq!(world.sh(&["--policy", "../../outside/own.toml"], &script).ok(), "near\nfar");
    });
}

#[test]
fn a_file_with_a_bom_and_crlf_loads_and_its_errors_name_their_line() {
    once(|world| {
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        world.write("immure.toml", windows(&marking("café")));
        world.cli("trust").ok();
        assert_eq!(show_mark(world, &[]).ok(), "café");
        world.write("immure.toml", windows("# A comment.\n[limits]\nmemroy = '4g'\n"));
        for command in ["run -- true", "trust"] {
            world.cli(command).refused(&["line 3", "memroy", "`memory`"]);
        }
    });
}

#[test]
fn what_is_not_a_small_regular_file_is_refused_at_once() {
    once(|world| {
        for (make, cause) in [
            ("mkfifo", "not a regular file"),
            ("mkdir", "not a regular file"),
            ("ln -s /dev/zero", "not a regular file"),
            ("ln -s nowhere", "No such file"),
            ("ln -s immure.toml", "symbolic links"),
            ("truncate -s 1T", "larger than 256 KiB"),
        ] {
            world.unconfined(&format!("rm -rf immure.toml; {make} immure.toml")).ok();
            show_mark(world, &[]).refused(&[cause]);
        }
    });
}

#[test]
fn the_manual_names_every_key_and_its_examples_load() {
    once(|world| {
        let manual = include_str!("../../docs/policy.md");
        // The error for an unknown key lists the known ones.
        for table in ["", "[filesystem]", "[env]", "[limits]", "[[grant]]", "[relay]"] {
            world.write("immure.toml", format!("{table}\nunheard_of = 1"));
            let error = world.cli("trust").says("expected").stderr.clone();
            for key in error.split("expected").nth(1).unwrap().split('`').skip(1).step_by(2) {
                let spellings = [format!("`{key}`"), format!("[{key}]")];
                assert!(spellings.iter().any(|word| manual.contains(word)), "{table} {key}");
            }
        }
        for example in manual.split("```toml\n").skip(1) {
            world.write("immure.toml", example.split("```").next().unwrap());
            world.cli("trust").ok();
        }
    });
}
