//! A worker that floods the relay harms only itself.

use crate::server::Server;
use crate::support::{Run, eventually, on_each_engine};
use crate::{begin, finish, http, receipts, start};

fn peak_heap_kib(pid: &serde_json::Value) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name: &str| -> u64 {
        let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        value.trim().trim_end_matches(" kB").parse().unwrap()
    };
    field("VmHWM:") - field("RssFile:")
}

#[test]
fn under_floods_memory_and_the_log_stay_bounded_and_revoke_and_stop_answer() {
    on_each_engine(|world| {
        let server = Server::web();
        let id = start(world, &http("model", &server, ""));
        let supervisor = world.inspect("w")["supervisor"]["pid"].clone();
        let download = "curl -s $MODEL/endless | head -c 300000000 | wc -c";
        assert_eq!(world.exec("w", download).ok(), "300000000");
        let stream = begin(world, "curl -s $MODEL/stream");
        eventually("the stream is open", || server.requests().len() == 2);

        let refusals =
            begin(world, "exec curl -s -o /dev/null 'http://h[1-9999999].test/' >/dev/null");
        eventually("refusals outrun their allowance", || receipts(world, "w").len() > 1000);
        let hoard = r#"trap '' PIPE; head=$(printf 'GET / HTTP/1.1\r\na: %60000s' b)
            for n in $(seq 900); do exec {fd}<>/dev/tcp/127.0.0.1/61080 && echo -n "$head" >&$fd; done
            sleep 600 >/dev/null 2>&1 & true"#;
        world.immure(["exec", "w", "--", "bash", "-c", hoard]).run().ok();

        assert!(peak_heap_kib(&supervisor) < 64 << 10, "{} KiB", peak_heap_kib(&supervisor));
        world.cli("revoke w model").ok();
        finish(stream).exits(56);
        world.cli("stop w").ok();
        finish(refusals);
        assert_eq!(world.inspect("w")["state"], "settled");
        world.cli("receipts w").exits(0).says("came too fast");
        assert!(
            world.attempt_dir(&id).join("relay/receipts.jsonl").metadata().unwrap().len() < 1 << 20
        );
    });
}
