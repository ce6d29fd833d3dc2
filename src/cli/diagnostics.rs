//! `IMMURE_LOG`: a diagnostic log on standard error.
//!
//! Events carry only ids, kinds, counts and states. None may carry a command line, an environment
//! variable, a URL, a header or the text of an error, since any of those can hold a secret.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::base::{ErrorKind, Result};

pub fn start() -> Result<()> {
    let Some(filter) = std::env::var_os("IMMURE_LOG").filter(|filter| !filter.is_empty()) else {
        return Ok(());
    };
    let filter: Targets = filter.to_string_lossy().parse().map_err(|cause| {
        (ErrorKind::InvalidInput.error("IMMURE_LOG is not a filter").because(cause))
            .remedy("write a level such as debug, or a module and a level: immure::relay=debug")
    })?;
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(log),
    );
    Ok(())
}
