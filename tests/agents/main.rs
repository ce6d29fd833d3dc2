//! The real agents, inside immure, against a scripted model. `tests/agents/install` fetches them.

#[macro_use]
extern crate test_attribute;

mod agent;
mod dialect;
mod grants;
mod instructions;
mod model;
mod presets;
mod scenarios;
#[path = "../relay/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;
#[path = "../terminal/tmux.rs"]
mod tmux;

macro_rules! suite {
    ($module:ident, $agent:ident $(, #[$attribute:meta])?) => {
        mod $module {
            use crate::agent::$agent as AGENT;
            use crate::scenarios;

            #[test]
            $(#[$attribute])?
            fn edits_with_its_own_tools_and_apply_delivers() {
                scenarios::edits(&AGENT);
            }

            #[test]
            $(#[$attribute])?
            fn installs_a_package_as_root_in_the_projects_dockerfile() {
                scenarios::works_in_a_dockerfile(&AGENT);
            }

            #[test]
            $(#[$attribute])?
            fn gets_instructions_but_no_key_login_or_ungranted_server() {
                scenarios::is_confined(&AGENT);
            }

            #[test]
            $(#[$attribute])?
            fn gets_every_instruction_that_it_reads_outside_and_a_briefing() {
                crate::instructions::are_as_outside(&AGENT);
            }

            #[test]
            $(#[$attribute])?
            fn stops_when_the_model_is_revoked_in_mid_stream() {
                scenarios::is_revoked(&AGENT);
            }

            #[test]
            $(#[$attribute])?
            fn reaches_its_prompt_with_no_dialog_and_survives_a_resize() {
                scenarios::converses(&AGENT);
            }
        }
    };
}

suite!(claude, CLAUDE);
suite!(codex, CODEX);
suite!(gemini, GEMINI, #[ignore = "make test-agents"]);
suite!(opencode, OPENCODE, #[ignore = "make test-agents"]);
