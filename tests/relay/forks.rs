//! What authority a fork gets.

use crate::server::Server;
use crate::support::{Run, once};
use crate::{http, start};

#[test]
fn a_fork_gets_no_limited_grant_and_no_revoked_one() {
    once(|world| {
        let server = Server::web();
        let limits =
            [("open", ""), ("cut", ""), ("counted", "uses = 1"), ("metered", "max_bytes = '1m'")];
        start(world, &limits.map(|(id, limit)| http(id, &server, limit)).concat());
        world.cli("revoke w cut").ok();
        let try_all = "for url in $OPEN $CUT $COUNTED $METERED; do curl -sfo /dev/null $url/ && printf y || printf n; done";
        let run =
            |words: &[&str]| world.immure([words, &["--", "sh", "-c", try_all]].concat()).run();
        assert_eq!(run(&["fork", "w", "--name", "f"]).says("limited grant counted").ok(), "ynnn");
        assert_eq!(run(&["resume", "f"]).ok(), "ynnn");
        assert_eq!(run(&["exec", "w"]).ok(), "ynyy");
    });
}
