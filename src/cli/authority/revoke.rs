//! `immure revoke`.

use crate::base::text::{escape, shell_word};
use crate::base::{ErrorKind, Result};
use crate::cli::output;
use crate::cli::target::{self, Named};
use crate::relay::control::RelayRequest;
use crate::store::{Intent, LAST};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// The grant, as `immure grants` lists it
    id: Option<String>,
    /// Revoke every grant
    #[arg(long, conflicts_with = "id")]
    all: bool,
    /// Print the revoked grants as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { named, id, all, json }: Args) -> Result<()> {
    if id.is_none() && !all {
        let word = shell_word(&named.attempt);
        let (attempt, id) = match named.attempt == LAST || named.find(Intent::Read).is_ok() {
            true => (&*word, "ID"),
            false => (LAST, &*word),
        };
        return Err(ErrorKind::InvalidInput
            .error("revoke takes an attempt, then a grant or --all")
            .remedy(format!(
                "such as `immure revoke {attempt} {id}`, or `immure revoke {attempt} --all`"
            )));
    }
    let attempt = target::live(&named)?;
    let mut revoked = attempt.relay(RelayRequest::Revoke { id })?.into_grants()?;
    if json {
        return output::json(&revoked);
    }
    if revoked.is_empty() {
        output::say(format!("the attempt {} has no grants", attempt.label()));
    }
    revoked.dedup_by(|a, b| a.id == b.id);
    output::print(String::from_iter(
        revoked.iter().map(|grant| format!("revoked {}\n", escape(&grant.id))),
    ))
}
