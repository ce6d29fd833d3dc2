//! Runs a worker on a copy of a project, reads what it changed, and takes the changes.

use std::fs;
use std::time::Duration;

use immure::{Policy, Run};

const WORKER: &str = "
    echo fixing the greeting
    sed -i s/Helo/Hello/ greeting.txt
    echo 'export PATH=$PWD:$PATH' >.envrc
";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let project = tempfile::tempdir()?;
    let greeting = project.path().join("greeting.txt");
    fs::write(&greeting, "Helo, world\n")?;

    let policy = Policy::new().timeout(Duration::from_secs(60));
    let mut run = Run::new(project.path(), ["sh", "-ec", WORKER]).policy(policy);
    let mut output = run.output();
    let attempt = run.start().await?;
    while let Some(chunk) = output.next().await {
        println!("worker: {}", chunk.bytes().trim_ascii_end().escape_ascii());
    }
    assert_eq!(attempt.wait().await?.status(), Some(0));
    assert_eq!(fs::read_to_string(&greeting)?, "Helo, world\n", "untouched so far");

    for change in attempt.diff().await?.changes {
        let held = change.held_back.map(|why| format!(", held back: {why}"));
        println!("changed {:?}{}", change.path, held.unwrap_or_default());
    }
    let applied = attempt.apply().await?;
    println!("applied {:?}", applied.changed);
    assert_eq!(fs::read_to_string(&greeting)?, "Hello, world\n");
    assert!(!project.path().join(".envrc").exists(), "direnv would have run it");

    Ok(attempt.remove().await?)
}
