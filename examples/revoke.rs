//! Withdraws a worker's access to a model in the middle of a streamed reply. Needs curl.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use immure::{Grant, Outcome, Policy, Refusal, Run};

const WORKER: &str = r#"
    curl -sN -d prompt "$MODEL_URL/v1/messages" || echo "the reply was cut"
    curl -sf -d prompt "$MODEL_URL/v1/messages" || echo "the retry was refused"
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let project = tempfile::tempdir()?;
    let model = Grant::http("model", &endless_model()?, ["POST /v1/messages"]).url_env("MODEL_URL");
    let policy = Policy::new().grant(model).timeout(Duration::from_secs(60));
    let mut run = Run::new(project.path(), ["sh", "-c", WORKER]).policy(policy);
    let mut output = run.output();
    let attempt = run.start().await?;

    output.next().await.expect("the first token arrives");
    attempt.revoke("model").await?;
    println!("revoked");
    while let Some(chunk) = output.next().await {
        println!("worker: {}", chunk.bytes().trim_ascii_end().escape_ascii());
    }
    attempt.wait().await?;

    let receipts = attempt.receipts().await?;
    for receipt in &receipts {
        println!("{}: {:?} {:?}", receipt.operation(), receipt.outcome(), receipt.refusal());
    }
    // The first request reached the model, so its receipt does not claim that it was undone.
    assert_eq!(receipts[0].outcome(), Some(Outcome::Cancelled));
    assert_eq!(receipts[1].refusal(), Some(Refusal::GrantRevoked));

    Ok(attempt.remove().await?)
}

/// Stands in for a model: a server on loopback whose reply never ends. Returns its URL.
fn endless_model() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || -> io::Result<()> {
        let (mut stream, _) = listener.accept()?;
        BufReader::new(&stream).read_line(&mut String::new())?;
        stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
        loop {
            stream.write_all(b"6\r\ntoken\n\r\n")?;
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    Ok(url)
}
