//! `immure trust`: consent to a policy that the checkout controls.

use std::path::PathBuf;

use serde_json::json;

use crate::base::text::escape;
use crate::base::{Context, ErrorKind, Result, ResultExt};
use crate::cli::{output, target};
use crate::host::Checkout;
use crate::policy::file::{self, SettingsFile};
use crate::policy::preset::{self, Preset};
use crate::policy::{self, FILE_NAME, Policy, trust};

#[derive(clap::Args)]
pub struct Args {
    /// The file to trust [default: the checkout's immure.toml]
    file: Option<PathBuf>,
    /// Trust the file only if it still has this hash
    #[arg(long, value_name = "HEX", conflicts_with = "forget")]
    policy_sha256: Option<String>,
    /// Withdraw the trust instead
    #[arg(long)]
    forget: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let Checkout { cwd, root: checkout, .. } = target::checkout()?;
    let context = &Context::of_process();
    let path = match &args.file {
        Some(path) => policy::absolute(path, &cwd, context)?,
        None => checkout.join(FILE_NAME),
    };
    if args.forget {
        let place =
            file::place(&path).with_context(|| format!("cannot find {}", path.display()))?;
        let was = trust::forget(&place, context)?;
        if args.json {
            output::json(&json!({ "path": place.to_string_lossy(), "trusted": false }))?;
        } else {
            let state = if was { "is no longer trusted" } else { "was not trusted" };
            output::print(format!("{} {state}\n", escape(&place)))?;
        }
        return Ok(0);
    }

    let file = SettingsFile::read_if_present(&path, &checkout)?.ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("there is no {}", path.display()))
            .remedy("name the file, or write one with `immure init`")
    })?;
    if preset::directory(context)?.canonicalize().is_ok_and(|presets| presets == file.directory()) {
        file.parse(Preset::check)?;
    } else {
        file.parse(Policy::check)?;
    }
    if let Some(sha256) = &args.policy_sha256 {
        trust::check_pin(&file, sha256)?;
    }
    trust::record(&file, context)?;

    let settings = file.settings();
    if args.json {
        output::json(&json!({
            "path": file.place.to_string_lossy(),
            "trusted": true,
            "sha256": file.sha256,
            "settings": settings,
        }))?;
    } else {
        let listing: String = settings.iter().map(|line| format!("  {line}\n")).collect();
        let place = escape(&file.place);
        output::print(format!("trusted {place} (SHA-256 {})\n{listing}", file.sha256))?;
    }
    Ok(0)
}
