//! Has the programs inside trust the user's certificate authorities.

use std::path::{Path, PathBuf};

use crate::host::authorities::{Authorities, VARIABLES};
use crate::plan::Environment;

/// The trust stores, relative to the home.
pub const BUNDLE: &str = ".immure/authorities.pem";
const JAVA_STORE: &str = ".immure/authorities.jks";

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// The variables that [`install`] may set.
pub fn variables<'a>() -> impl Iterator<Item = &'a str> {
    VARIABLES.into_iter().chain([JAVA_OPTIONS])
}

/// Sets the variables that lead to the trust stores. Returns those stores, to be written in the home.
pub fn install(authorities: &Authorities, env: &mut Environment) -> Vec<(PathBuf, Vec<u8>)> {
    let Some([bundle, java_store]) = authorities.stores() else {
        authorities.system_variables.iter().for_each(|(name, path)| env.set(name, path));
        return Vec::new();
    };
    let home = Path::new(env.get("HOME").unwrap_or_default()).to_owned();
    VARIABLES.iter().for_each(|name| env.set(name, home.join(BUNDLE)));
    // Every JVM reads this variable, also one that a build downloads.
    env.prepend_word(
        JAVA_OPTIONS,
        format!("-Djavax.net.ssl.trustStore=\"{}\"", home.join(JAVA_STORE).display()),
    );
    vec![(BUNDLE.into(), bundle), (JAVA_STORE.into(), java_store)]
}
