//! The objects that an administrator applies once for a namespace.

use serde_json::json;

use super::pod::SNAPSHOTS;
use crate::base::{ErrorKind, Result, text};
use crate::remote::address::is_namespace;

/// The manifest in YAML. Its role is bound to `users`, to `groups` and to a service account.
pub fn render(namespace: &str, users: &[String], groups: &[String]) -> Result<String> {
    if !is_namespace(namespace) {
        return Err(ErrorKind::InvalidInput
            .error(format!("{} cannot name a namespace", text::shell_word(namespace)))
            .remedy("use up to 63 lower-case letters, digits and dashes"));
    }
    let subjects =
        users.iter().map(|name| ("User", name)).chain(groups.iter().map(|name| ("Group", name)));
    let subjects: String = subjects
        .map(|(kind, name)| {
            format!(
                "  - {{ kind: {kind}, name: {}, apiGroup: rbac.authorization.k8s.io }}\n",
                json!(name)
            )
        })
        .collect();
    Ok(include_str!("manifest.yaml")
        .replace("$NAMESPACE", namespace)
        .replace("$SNAPSHOTS", SNAPSHOTS.1)
        .replace("$SUBJECTS\n", &subjects))
}
