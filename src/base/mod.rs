//! Helpers that every layer uses: errors, text, units, files and the caller's context.

pub mod context;
pub mod dirs;
pub mod error;
pub mod frames;
pub mod json;
pub mod runtime;
pub mod settings;
pub mod sync;
pub mod text;
pub mod units;

pub use self::context::Context;
pub use self::error::{Error, ErrorKind, Result, ResultExt};
pub use self::runtime::BoxFuture;
pub use self::sync::lock;
pub use self::units::{Budget, Size, Span};
