//! What each engine is known not to hold. This is the only such list: the report quotes it, and
//! a test fails when a listed check passes or an unlisted one fails.

use crate::policy::EngineKind;

pub fn known(_engine: EngineKind, _check: &str) -> Option<&'static str> {
    None
}
