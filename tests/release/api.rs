//! Every public item of the release, with its signature and traits. Most of this only has to compile.

use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::PathBuf;
use std::time::Duration;

use immure::{
    Answer, Applied, Approval, Attempt, Axis, Change, Chunk, Credential, Diff, Ending, Engine,
    Error, Event, Events, Evidence, Executed, Grant, GrantState, GrantStatus, Input, Outcome,
    Output, Policy, Question, Receipt, Refusal, Result, Run, State,
};

macro_rules! implement {
    ([$($bounds:tt)*]: $($item:ty),*) => {{
        fn check<T: Debug + Send + Sync + Unpin + 'static + $($bounds)*>() {}
        $(check::<$item>();)*
    }};
}

const _: fn() = || {
    implement!([Sized]: Attempt, Run, Input, Output, Events);
    implement!([Clone]: Grant, Credential, Evidence, Receipt, GrantStatus, Question, Event);
    implement!([Clone + Default]: Policy);
    implement!([Clone + Eq]: Change, Chunk);
    implement!([Clone + Eq + Default]: Executed, Diff, Applied);
    implement!([Copy + Eq]: Approval);
    implement!([Copy + Eq + Hash + Display]: Engine, Axis, State, Ending, Outcome, Refusal, GrantState, Answer);
    implement!([Clone + Eq + std::error::Error]: Error);
    implement!([serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema]: Error);
};

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, u16>) -> std::result::Result<u8, u16> = |result| result;
const _: fn() -> std::process::ExitCode = immure::cli_main;

const _: fn(&Evidence) -> State = Evidence::state;
const _: fn(&Evidence) -> Option<Ending> = Evidence::ending;
const _: fn(&Evidence) -> Option<u8> = Evidence::status;
const _: fn(&Evidence) -> Option<&Error> = Evidence::reason;
const _: fn(&Evidence) -> &[String] = Evidence::gaps;
const _: fn(&Evidence) -> String = Evidence::to_json;
const _: fn(&Receipt) -> Option<&str> = Receipt::grant;
const _: fn(&Receipt) -> &str = Receipt::operation;
const _: fn(&Receipt) -> Option<Outcome> = Receipt::outcome;
const _: fn(&Receipt) -> Option<Refusal> = Receipt::refusal;
const _: fn(&Receipt) -> String = Receipt::to_json;
const _: fn(&GrantStatus) -> &str = GrantStatus::id;
const _: fn(&GrantStatus) -> GrantState = GrantStatus::state;
const _: fn(&GrantStatus) -> u64 = GrantStatus::used;
const _: fn(&GrantStatus) -> Option<u16> = GrantStatus::port;
const _: fn(&GrantStatus) -> String = GrantStatus::to_json;
const _: fn(&Question) -> &str = Question::host;
const _: fn(&Question) -> u16 = Question::port;
const _: fn(&Chunk) -> &[u8] = Chunk::bytes;
const _: fn(&Diff) -> Vec<u8> = Diff::patch;
const _: fn(&Attempt) -> &str = Attempt::id;

const _: fn(Executed) -> (u8, Vec<u8>, Vec<u8>, bool) =
    |Executed { status, stdout, stderr, truncated, .. }| (status, stdout, stderr, truncated);
const _: fn(Diff) -> Vec<Change> = |diff| diff.changes;
const _: fn(Change) -> PathBuf = |change| change.path;
const _: fn(Change) -> Option<Vec<u8>> = |change| change.patch;
const _: fn(Change) -> Option<String> = |change| change.held_back;
const _: fn(Applied) -> [Vec<PathBuf>; 2] = |applied| [applied.changed, applied.held_back];

const _: [fn(Vec<u8>) -> Chunk; 2] = [Chunk::Stdout, Chunk::Stderr];
const _: [Approval; 3] = [Approval::Once, Approval::For(Duration::ZERO), Approval::Attempt];
const _: [Event; 4] =
    [Event::Starting, Event::Running, Event::Published(0u16), Event::Ended(Ending::Lost)];
const _: fn(Receipt) -> Event = Event::Receipt;
const _: [fn(GrantStatus) -> Event; 2] = [Event::Granted, Event::Revoked];
const _: fn(Question) -> Event = Event::Asked;
const _: fn(Question, Answer) -> Event = Event::Answered;

const _: fn(&str, u64, u32, Duration) -> Result<Run> = |text, number, count, time| {
    let (words, owned) = ([text], vec![text.to_owned()]);
    let credentials: [Credential; 4] = [
        Credential::env(text, text).prefix(text),
        Credential::file(text, text),
        Credential::command(words, text),
        Credential::command(owned.clone(), text),
    ];
    let [credential, ..] = credentials;
    let grants: [Grant; 5] = [
        Grant::http(text, text, words).url_env(text).credential(credential).strip(words),
        Grant::http(text, text, owned.clone()).strip(owned.clone()).private(),
        Grant::tunnel(text, words).expires(time).uses(number).max_bytes(number),
        Grant::port(text, 0u16, text),
        Grant::exec(text, owned).param(text, text).env(words).timeout(time),
    ];
    let _: Policy = Policy::from_toml(text)?.read(text).write(text);
    let policy = Policy::new().engine(Engine::Crun).image(text).agent(text).hide(text);
    let policy = policy.read(PathBuf::new()).write(PathBuf::new()).env(text, text);
    let policy = policy.memory(number).pids(count).timeout(time);
    let policy: Policy = grants.into_iter().fold(policy, Policy::grant);
    let mut run = Run::new(text, words).policy(policy).name(text).without(Axis::Network).ask();
    let _: (Input, Output, Events) = (run.input(), run.output(), run.events());
    Ok(Run::new(PathBuf::new(), [OsString::new()]))
};

fn yields<T>(_: impl Future<Output = T> + Send) {}

const _: fn(Run, Input, Output, Events) = |run, mut input, mut output, mut events| {
    yields::<Result<Attempt>>(run.start());
    yields::<Result<()>>(input.write("text"));
    yields::<Result<()>>(input.write(vec![0u8]));
    yields::<Option<Chunk>>(output.next());
    yields::<Option<Event>>(events.next());
};

const _: fn(Attempt, Grant, &Question, &str) = |attempt, grant, question, text| {
    yields::<Result<Executed>>(attempt.exec([text]));
    yields::<Result<Executed>>(attempt.exec(vec![OsString::new()]));
    yields::<Result<GrantStatus>>(attempt.grant(grant));
    yields::<Result<()>>(attempt.revoke(text));
    yields::<Result<()>>(attempt.revoke_all());
    yields::<Result<Vec<GrantStatus>>>(attempt.grants());
    yields::<Result<GrantStatus>>(attempt.approve(question, Approval::Once));
    yields::<Result<()>>(attempt.deny(question));
    yields::<Result<Evidence>>(attempt.wait());
    yields::<Result<Evidence>>(attempt.stop());
    yields::<Result<Evidence>>(attempt.evidence());
    yields::<Result<Vec<Receipt>>>(attempt.receipts());
    yields::<Result<Diff>>(attempt.diff());
    yields::<Result<Applied>>(attempt.apply());
    yields::<Result<Applied>>(attempt.apply_paths([text]));
    yields::<Result<Applied>>(attempt.apply_paths(vec![PathBuf::new()]));
    yields::<Result<()>>(attempt.remove());
};

#[test]
fn every_name_is_spelled_as_it_was() {
    macro_rules! spelled {
        ($set:ident: $($variant:ident)* => $names:literal) => {
            assert_eq!([$($set::$variant.to_string()),*].join(" "), $names);
        };
    }
    spelled!(Engine: Crun Podman Bwrap Gvisor Landlock Direct => "crun podman bwrap gvisor landlock direct");
    spelled!(Axis: Filesystem Network Process Privileges Syscalls => "filesystem network process privileges syscalls");
    spelled!(State: Starting Running Settled Unknown => "starting running settled unknown");
    spelled!(Ending: Exited Signalled Deadline Cancelled OutOfMemory Refused Lost
        => "exited signalled deadline cancelled out_of_memory refused lost");
    spelled!(Outcome: Refused Failed Acknowledged Unacknowledged Cancelled Unknown
        => "refused failed acknowledged unacknowledged cancelled unknown");
    spelled!(Refusal: UnknownGrant GrantExpired GrantRevoked GrantAlreadyConsumed GrantOpMismatch
        => "unknown_grant grant_expired grant_revoked grant_already_consumed grant_op_mismatch");
    spelled!(GrantState: Active Expired Revoked Consumed => "active expired revoked consumed");
    spelled!(Answer: Approved Denied Unanswered => "approved denied unanswered");
}

#[test]
fn an_error_that_the_release_serialised_still_reads() {
    let error: Error = serde_json::from_str(r#"{"what":"a","cause":"b","remedy":"c"}"#).unwrap();
    assert_eq!(error.to_string(), "a\n  cause: b\n  remedy: c");
}
