//! A budget through `resume` and `fork`.

use crate::server::{Message, Server, respond};
use crate::support::{Run, once};
use crate::{inside, policy};

#[test]
fn resume_goes_on_from_what_was_spent_and_a_fork_needs_a_budget_of_its_own() {
    once(|world| {
        let server = Server::start("127.0.0.2", None, |connection, _| {
            loop {
                Message::read(connection)?;
                respond(
                    connection.get_mut(),
                    "200 OK",
                    br#"{"usage": {"input_tokens": 60, "output_tokens": 40}}"#,
                )?;
            }
        });
        let policy = policy(
            world,
            &format!(
                "[[grant]]\nid = 'llm'\nkind = 'http'\nurl = 'http://{}'\nurl_env = 'U'\nallow = ['POST /']",
                server.address
            ),
        );
        let ask =
            "touch work; for _ in 1 2; do curl -so /dev/null -w %{http_code}, -d {} $U/; done";
        assert_eq!(
            inside(world, &["--name=a", &policy, "--budget=100"], ask)
                .says("resume with a larger --budget")
                .ok(),
            "200,403,"
        );
        let again =
            |words: &str| world.immure(words.split(' ').chain(["--", "sh", "-c", ask])).run();
        assert_eq!(again("fork a").says("its own --budget").ok(), "403,403,");
        assert_eq!(again("fork a --name=b --budget=100").ok(), "200,403,");
        assert_eq!(again("resume b --budget=200").ok(), "200,403,");
        assert_eq!(again("resume a").ok(), "403,403,");
        inside(world, &["--budget=1M"], "true").refused(&["no model"]);
    });
}
