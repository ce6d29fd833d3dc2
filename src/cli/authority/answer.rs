//! `immure pending`, `approve` and `deny`.

use serde::Serialize;

use crate::base::text::{is_hex, shell_word};
use crate::base::{Context, ErrorKind, Result, Span};
use crate::cli::output;
use crate::record::Question;
use crate::relay::control::{ApprovalScope, RelayReply, RelayRequest};
use crate::store::{AttemptDir, Intent, Store};

#[derive(clap::Args)]
pub struct Pending {
    /// A name, a prefix of an id, or `last`. Default: every running attempt
    attempt: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

// There is no default: the user names what they have read, and no later request can slip in.
#[derive(clap::Args)]
struct Chosen {
    /// A request's id or HOST[:PORT], as `immure pending` lists them; an attempt may come first
    #[arg(value_name = "REQUEST", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    chosen: Chosen,
    /// Allow one connection or request, which is the default
    #[arg(long, group = "scope")]
    once: bool,
    /// Allow it for this long, such as 10m
    #[arg(long = "for", value_name = "TIME", group = "scope")]
    duration: Option<Span>,
    /// Allow it for the rest of the attempt
    #[arg(long, visible_alias = "always", group = "scope")]
    attempt: bool,
}

#[derive(clap::Args)]
pub struct Deny {
    #[command(flatten)]
    chosen: Chosen,
    /// Refuse it unasked for the rest of the attempt
    #[arg(long, visible_alias = "always")]
    attempt: bool,
}

#[derive(Serialize)]
struct Waiting {
    attempt: String,
    #[serde(flatten)]
    question: Question,
    #[serde(skip)]
    attempt_dir: AttemptDir,
}

impl Waiting {
    fn destination(&self) -> String {
        self.question.subject()
    }
}

fn waiting(attempt: Option<&str>) -> Result<Vec<Waiting>> {
    let store = Store::open(&Context::of_process())?;
    let attempts = match attempt {
        Some(name) => vec![store.find(name, Intent::Read)?],
        None => store.unsettled()?,
    };
    let mut found = Vec::new();
    for attempt_dir in attempts.into_iter().filter(AttemptDir::is_live) {
        // One attempt that is starting or ending must not hide the requests of the others.
        match attempt_dir.relay(RelayRequest::Pending).and_then(RelayReply::into_questions) {
            Ok(questions) => found.extend(questions.into_iter().map(|question| Waiting {
                attempt: attempt_dir.id().into(),
                question,
                attempt_dir: attempt_dir.clone(),
            })),
            Err(error) if attempt_dir.is_live() => output::say(error),
            Err(_) => {}
        }
    }
    Ok(found)
}

pub fn pending(args: Pending) -> Result<()> {
    let found = waiting(args.attempt.as_deref())?;
    if args.json {
        return output::json(&found);
    }
    if found.is_empty() {
        output::say("no request is waiting");
        return Ok(());
    }
    let row = |waiting: &Waiting| {
        let Question { id, deadline, operation, waiting: clients, .. } = &waiting.question;
        let (attempt, left) = (waiting.attempt_dir.label().into(), output::time_left(*deadline));
        [id.clone(), attempt, waiting.destination(), clients.to_string(), left, operation.clone()]
    };
    let head = ["ID", "ATTEMPT", "ASKS FOR", "WAITING", "TIME LEFT", "FIRST REQUEST"];
    output::print(output::table(head, found.iter().map(row)))
}

impl Chosen {
    /// Finds the request that the arguments name. An id wins over a host, or a worker could ask for
    /// a host that is named like an id.
    fn find(&self) -> Result<Waiting> {
        let (word, attempt) = (&self.words[self.words.len() - 1], self.words.iter().rev().nth(1));
        let is_id = is_hex(word, 8);
        let mut found = waiting(attempt.map(String::as_str))?;
        found.retain(|waiting| match is_id {
            true => waiting.question.id == *word,
            false if waiting.question.scope.is_some() => false,
            false => waiting.question.host == *word || waiting.destination() == *word,
        });
        let word = shell_word(word);
        match found.len() {
            1 => Ok(found.remove(0)),
            0 => Err(ErrorKind::NotFound
                .error(format!("no request {word} is waiting"))
                .remedy("list the requests with `immure pending`")),
            many => Err(ErrorKind::InvalidInput
                .error(format!("{many} requests for {word} are waiting"))
                .remedy("name one by the id that `immure pending` lists")),
        }
    }
}

pub fn approve(args: Approve) -> Result<()> {
    let Waiting { question, attempt_dir, .. } = args.chosen.find()?;
    let scope = match args.duration {
        Some(span) => ApprovalScope::For(span),
        None if args.attempt => ApprovalScope::Attempt,
        None => ApprovalScope::Once,
    };
    let given =
        attempt_dir.relay(RelayRequest::Approve { question: question.id, scope })?.into_grants()?;
    if args.chosen.json {
        output::json(&given)
    } else {
        output::print(super::grants::table(&given))
    }
}

pub fn deny(args: Deny) -> Result<()> {
    let waiting = args.chosen.find()?;
    waiting.attempt_dir.relay(RelayRequest::Deny {
        question: waiting.question.id.clone(),
        always: args.attempt,
    })?;
    match args.chosen.json {
        true => output::json(&waiting),
        false => output::print(format!("denied {}\n", waiting.destination())),
    }
}
