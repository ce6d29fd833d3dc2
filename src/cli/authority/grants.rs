//! `immure grants`.

use crate::base::{Result, Size};
use crate::cli::output;
use crate::cli::target::Named;
use crate::record::{GrantState, GrantStatus};
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let attempt = args.named.find(Intent::Read)?;
    let (grants, ended) = crate::service::grants::list(&attempt)?;
    if args.json {
        return output::json(&grants);
    }
    if grants.is_empty() {
        output::say(format!("the attempt {} has no grants", attempt.label()));
        return Ok(());
    }
    if ended {
        output::say(format!(
            "the attempt {} has ended; this is how its grants stood",
            attempt.label()
        ));
    }
    output::print(table(&grants))
}

pub fn table(grants: &[GrantStatus]) -> String {
    let of = |used: String, limit: Option<String>| match limit {
        Some(limit) => format!("{used} of {limit}"),
        None => used,
    };
    let row = |grant: &GrantStatus| {
        let expires = match grant.expires_at {
            Some(end) if grant.state == GrantState::Active && end > jiff::Timestamp::now() => {
                format!("in {}", output::time_left(end))
            }
            Some(end) => output::moment(end),
            None => "-".into(),
        };
        [
            grant.id.clone(),
            grant.kind.clone(),
            grant.state.to_string(),
            of(grant.used.to_string(), grant.uses.map(|uses| uses.to_string())),
            of(Size(grant.bytes).to_string(), grant.max_bytes.map(|most| Size(most).to_string())),
            expires,
            match (grant.usage, grant.budget) {
                (None, None) => grant.scope.clone(),
                (usage, budget) => {
                    let budget = budget.map(|most| format!("; budget {most}")).unwrap_or_default();
                    format!("{}{budget}; spent {}", grant.scope, usage.unwrap_or_default())
                }
            },
        ]
    };
    output::table(
        ["ID", "KIND", "STATE", "USES", "BYTES", "EXPIRES", "ALLOWS"],
        grants.iter().map(row),
    )
}
