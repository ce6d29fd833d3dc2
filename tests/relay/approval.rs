//! `--ask`, answered from the command line.

use serde_json::Value;

use crate::server::Server;
use crate::support::{World, eventually, on_each_engine};
use crate::{begin, endings, finish};

fn question(world: &World) -> Value {
    let mut found = Value::Null;
    eventually("a request is pending", || {
        found = world.cli("pending --json").json()[0].clone();
        !found.is_null()
    });
    found
}

#[test]
fn a_request_waits_for_the_user_and_the_worker_cannot_answer() {
    on_each_engine(|world| {
        let server = Server::web();
        let (address, fetch) = (server.address, format!("curl -fs http://{}/", server.address));
        world.detach(&["--name", "w", "--ask"], "exec sleep 600");

        let client = begin(world, &fetch);
        let id = question(world)["id"].as_str().unwrap().to_owned();
        assert!(world.cli("pending w").ok().contains(&format!("{id}  w        {address}")));
        world.exec("w", &format!("immure approve {id}")).exits(125);
        assert_eq!(server.accepted(), 0);
        world.cli(&format!("approve {id}")).ok();
        assert_eq!(finish(client).ok(), "hello");
        world.cli(&format!("approve {id}")).refused(&["immure pending"]);

        let client = begin(world, &fetch);
        question(world);
        world.cli(&format!("deny {address}")).ok();
        finish(client).exits(22);

        let client = begin(world, &format!("{fetch} && {fetch}"));
        question(world);
        let given = world.cli(&format!("approve w {address} --for 10m --json")).json();
        assert_eq!(
            (&given[0]["origin"], given[0]["expires_at"].is_string()),
            (&"approval".into(), true)
        );
        assert_eq!(finish(client).ok(), "hellohello");
        let again = format!("{address}+2 acknowledged");
        let first =
            [format!("{address} acknowledged"), format!("{address} grant_already_consumed")];
        assert_eq!(endings(world, 4), [first, [again.clone(), again]].concat());
    });
}
