//! A test of the library is a harness, so it runs in a process with a user's own variables.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use immure::{Output, Run};

use crate::support::{self, Ran, Run as _, World};

const INNER: &str = "IMMURE_TEST_HARNESS";

/// Runs the calling test again in each world of `worlds`, and there runs `test`.
pub fn within(worlds: impl Fn(&dyn Fn(&World)), test: impl Future<Output = ()> + Send) {
    if is_inner() {
        return block_on(test);
    }
    worlds(&|world| assert!(again(world).run().ok().contains("1 passed")));
}

pub fn harness(test: impl Future<Output = ()> + Send) {
    within(|test| support::once(test), test);
}

pub fn is_inner() -> bool {
    std::env::var_os(INNER).is_some()
}

pub fn again(world: &World) -> Command {
    // This path works for a user who could not reach the build directory.
    let mut test = world.command("/proc/self/exe");
    test.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    test.env(INNER, "1").env("SERVER_KEY", "dummy-key-for-tests");
    test
}

/// The least executor there is, which shows that the library needs no particular one.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, end) =
        (Arc::new(Unpark(thread::current())).into(), Instant::now() + Duration::from_secs(120));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => {
                thread::park_timeout(end.checked_duration_since(Instant::now()).expect("it hangs"))
            }
        }
    }
}

pub fn sh(script: &str) -> Run {
    Run::new(".", ["sh", "-c", script])
}

pub fn cli(line: &str) -> Ran {
    Command::new(std::env::var_os("IMMURE").unwrap()).args(line.split(' ')).run()
}

pub async fn all_of(mut output: Output) -> String {
    let mut bytes = Vec::new();
    while let Some(chunk) = output.next().await {
        bytes.extend(chunk.bytes());
    }
    String::from_utf8(bytes).unwrap()
}

/// Answers each request with whether it carried the key. Clients do not proxy 127.0.0.1.
pub fn server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            let keyed =
                head.iter().any(|line| line.eq_ignore_ascii_case("x-key: Key dummy-key-for-tests"));
            let body = if keyed { "keyed" } else { "plain" };
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 5\r\n\r\n{body}"
            );
        }
    });
    address
}
