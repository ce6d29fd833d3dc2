//! `gc`: removes old attempts and unpacked images.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, blocking};
use crate::base::{Error, Result, Span};
use crate::service::gc::{self, GcOptions};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gc {
    /// Keeps attempts that are younger than this.
    older_than: Option<Span>,
    /// Also drops work that was not applied.
    force: bool,
    /// Also removes unpacked images, if no attempt is live.
    images: bool,
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Freed {
    /// The ids of the attempts.
    removed: Vec<String>,
    /// Why each of the others was kept, by its id.
    kept: BTreeMap<String, String>,
    /// Whether the images were removed.
    images: bool,
    bytes: u64,
    /// Of the attempts that could be neither removed nor kept for a reason.
    errors: Vec<Error>,
}

pub async fn gc(call: Call, Gc { older_than, force, images, dry_run }: Gc) -> Result<Freed> {
    let store = call.state.store.clone();
    let options = GcOptions { older_than, force, images, dry_run };
    let gc::Collected { removed, reasons, images, bytes, errors, warnings, .. } =
        blocking(move || gc::collect(&store, &options)).await?;
    warnings.iter().map(ToString::to_string).for_each(&*call.warnings());
    Ok(Freed { removed, kept: reasons, images, bytes, errors })
}
