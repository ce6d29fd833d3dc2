//! `immure grant`.

use std::path::{Path, PathBuf};

use super::flags::{self, GrantFlags};
use crate::base::{Budget, Context, ErrorKind, Result, Size, Span};
use crate::cli::output;
use crate::cli::target::{self, Named};
use crate::policy::Publish;
use crate::policy::file::SettingsFile;
use crate::policy::grant::{GrantKind, PortGrant};
use crate::policy::trust::{self, Consent};
use crate::policy::{GrantSpec, Policy};
use crate::relay::control::{GrantLimits, RelayRequest};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(flags::NAMES))]
#[command(group = clap::ArgGroup::new("widened").multiple(true).args(["allow", "again"]))]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Allow connections to a host; ports 80 and 443 unless one is named
    #[arg(long, value_name = "HOST[:PORT]", group = "what")]
    allow: Vec<String>,
    /// Let the hosts of --allow, or of the grant of --again, be at private or loopback addresses
    #[arg(long, requires = "widened")]
    private: bool,
    /// Lead a loopback port inside to a service; to the same port of this host unless one is named
    #[arg(long, value_name = "PORT[=HOST:PORT]", group = "what")]
    port: Vec<PortGrant>,
    #[command(flatten)]
    grants: GrantFlags,
    /// Show a port of the worker on the host's loopback; HOST 0 picks a free one
    #[arg(long, value_name = "[HOST:]PORT", group = "what", conflicts_with_all = ["allow", "port", "git_push", "packages", "mcp", "file", "again", "id", "uses", "expires", "max_bytes"])]
    publish: Vec<Publish>,
    /// Give the [[grant]] tables of a TOML file
    #[arg(long, group = "what", conflicts_with_all = ["allow", "port", "git_push", "packages", "mcp", "id"])]
    file: Option<PathBuf>,
    /// Accept a --file from the checkout if it has this hash
    #[arg(long, value_name = "HASH", requires = "file")]
    policy_sha256: Option<String>,
    /// Give a revoked, expired or consumed grant once more
    #[arg(long, value_name = "ID", group = "what", conflicts_with_all = ["allow", "port", "git_push", "packages", "mcp", "file", "id"])]
    again: Option<String>,
    /// Name the grant; several --allow hosts then share it and its limits
    #[arg(long)]
    id: Option<String>,
    /// How many operations each grant allows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    uses: Option<u64>,
    /// How long each grant lasts, such as 5m
    #[arg(long, value_name = "TIME")]
    expires: Option<Span>,
    /// How much each grant may move, both ways together
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<Size>,
    /// What the model of each http grant may use, such as 2M or 5usd
    #[arg(long, value_name = "AMOUNT", conflicts_with_all = ["allow", "port", "git_push", "packages", "mcp", "publish"])]
    budget: Option<Budget>,
    /// Print the new grants as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let attempt = target::live(&args.named)?;
    if !args.publish.is_empty() {
        let published = crate::service::grants::publish(&attempt, &args.publish)?;
        return match args.json {
            true => output::json(&published),
            false => {
                output::print(published.iter().map(|port| format!("{port}\n")).collect::<String>())
            }
        };
    }
    let limits = GrantLimits {
        expires: args.expires,
        uses: args.uses,
        max_bytes: args.max_bytes,
        budget: args.budget,
    };
    let context = attempt.store().context();
    let give = |grants: Vec<GrantSpec>, rename| {
        let grants = grants.into_iter().map(|grant| limits.apply(grant)).collect();
        crate::service::grants::grant(&attempt, grants, rename, context)
    };
    let given = match (&args.again, &args.file) {
        (Some(_), _) if args.private && limits != GrantLimits::default() => {
            return Err(ErrorKind::InvalidInput
                .error("--private keeps the limits that the grant has")
                .remedy("give the new limits in a command of their own"));
        }
        (Some(id), _) if args.private => {
            attempt.relay(RelayRequest::AllowPrivate { id: id.clone() })?.into_grants()?
        }
        (Some(id), _) => {
            attempt.relay(RelayRequest::Renew { id: id.clone(), limits })?.into_grants()?
        }
        (_, Some(path)) => {
            let checkout = attempt.evidence()?.checkout;
            give(
                from_file(path, checkout.as_ref(), args.policy_sha256.as_deref(), context)?,
                false,
            )?
        }
        (None, None) => give(from_flags(&args)?, args.id.is_none())?,
    };
    if args.json {
        return output::json(&given);
    }
    output::print(super::grants::table(&given))?;
    for grant in given.iter().filter(|grant| ["http", "git", "mcp"].contains(&&*grant.kind)) {
        let path = if grant.kind == "git" { "/repository.git" } else { "" };
        let port = grant.port.unwrap_or_default();
        output::say(format!("inside, `{}` is at http://127.0.0.1:{port}{path}", grant.id));
    }
    Ok(())
}

fn from_flags(args: &Args) -> Result<Vec<GrantSpec>> {
    let mut grants: Vec<GrantSpec> = Vec::new();
    for rule in &args.allow {
        let mut grant = GrantSpec::allow_host(rule)?;
        let GrantKind::Tunnel(tunnel) = &mut grant.kind else { continue };
        tunnel.private = args.private;
        match grants.first_mut().map(|first| &mut first.kind) {
            Some(GrantKind::Tunnel(shared)) if args.id.is_some() => {
                shared.hosts.append(&mut tunnel.hosts)
            }
            _ => grants.extend(Some(grant).filter(|grant| !grants.contains(grant))),
        }
    }
    grants.extend(args.port.iter().cloned().map(GrantSpec::port).chain(args.grants.grants()));
    match (&args.id, &mut grants[..]) {
        (Some(id), [only]) => only.id.clone_from(id),
        (Some(_), _) => {
            return Err(ErrorKind::InvalidInput
                .error("--id names one grant, and these flags make several")
                .remedy("give each in a command of its own"));
        }
        (None, _) => {}
    }
    GrantSpec::validate_all(&grants)?;
    Ok(grants)
}

/// Reads the grants in a TOML file. A file that the checkout controls needs the same consent as a
/// policy does.
fn from_file(
    path: &Path,
    checkout: &Path,
    sha256: Option<&str>,
    context: &Context,
) -> Result<Vec<GrantSpec>> {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let file = SettingsFile::read(&absolute, checkout)?;
    let Policy { grant, version, .. } = file.parse(Policy::check)?;
    match sha256 {
        Some(sha256) => trust::check_pin(&file, sha256)?,
        None => trust::check(&file, checkout, context, Consent::Named)?,
    };
    let only_grants = Policy { grant, version, ..Policy::default() };
    if only_grants.grant.is_empty() || only_grants != file.parse(Policy::check)? {
        return Err(ErrorKind::InvalidInput
            .error(format!("{} is not a file of grants", path.display()))
            .because("a running attempt takes [[grant]] tables, and no other setting")
            .remedy("put the grants alone in a file"));
    }
    Ok(only_grants.grant)
}
