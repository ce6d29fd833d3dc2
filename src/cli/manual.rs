//! `immure help TOPIC`: the pages of the manual, which are part of the executable.

use std::ffi::OsString;

const PAGES: [(&str, &str); 22] = [
    ("setup", include_str!("../../SETUP.md")),
    ("glossary", include_str!("../../docs/glossary.md")),
    ("commands", include_str!("../../docs/commands.md")),
    ("agents", include_str!("../../docs/agents.md")),
    ("recipes", include_str!("../../docs/recipes.md")),
    ("image", include_str!("../../docs/images.md")),
    ("compatibility", include_str!("../../docs/compatibility.md")),
    ("workspace", include_str!("../../docs/workspace.md")),
    ("forks", include_str!("../../docs/checkpoints.md")),
    ("policy", include_str!("../../docs/policy.md")),
    ("relay", include_str!("../../docs/relay.md")),
    ("grants", include_str!("../../docs/grants.md")),
    ("engines", include_str!("../../docs/engines.md")),
    ("remote", include_str!("../../docs/remote.md")),
    ("clusters", include_str!("../../docs/clusters.md")),
    ("batches", include_str!("../../docs/batch.md")),
    ("security", include_str!("../../docs/security.md")),
    ("embedding", include_str!("../../docs/embedding.md")),
    ("sdk", include_str!("../../docs/sdk.md")),
    ("harnesses", include_str!("../../docs/harnesses.md")),
    ("rpc", include_str!("../../docs/rpc.md")),
    ("performance", include_str!("../../docs/performance.md")),
];

/// The page that the arguments `help TOPIC` ask for.
pub fn page(args: &[OsString]) -> Option<&'static str> {
    let [help, topic] = args else { return None };
    PAGES.iter().find(|(name, _)| help == "help" && topic == name).map(|(_, text)| *text)
}

/// The paragraph that ends `immure --help`.
pub fn topics() -> String {
    format!("Read the manual with `immure help TOPIC`: {}.", PAGES.map(|(name, _)| name).join(", "))
}
