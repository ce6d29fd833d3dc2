//! `immure grants`.

use crate::attempt::Intent;
use crate::cli::{Named, output};
use crate::error::Result;
use crate::relay::control::Request;
use crate::relay::{self, GrantState, GrantStatus};
use crate::units::Size;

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
    let (grants, ended) = match attempt.is_live().then(|| attempt.relay(Request::Grants)) {
        Some(Ok(reply)) => (reply.into_grants()?, false),
        Some(Err(error)) if attempt.evidence()?.ended.is_none() && attempt.is_live() => {
            return Err(error);
        }
        _ => {
            let end = attempt.evidence()?.ended.unwrap_or_else(jiff::Timestamp::now);
            (relay::read(&attempt.relay_dir())?.grants(end), true)
        }
    };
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
                format!("in {}", super::time_left(end))
            }
            Some(end) => super::moment(end),
            None => "-".into(),
        };
        [
            grant.id.clone(),
            grant.kind.clone(),
            grant.state.to_string(),
            of(grant.used.to_string(), grant.uses.map(|uses| uses.to_string())),
            of(Size(grant.bytes).to_string(), grant.max_bytes.map(|most| Size(most).to_string())),
            expires,
            grant.scope.clone(),
        ]
    };
    output::table(
        ["ID", "KIND", "STATE", "USES", "BYTES", "EXPIRES", "ALLOWS"],
        grants.iter().map(row),
    )
}
