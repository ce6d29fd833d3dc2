//! Images: unpacked once by podman, and kept as layers that any engine with mounts can stack.
//!
//! | in `images/` | |
//! |---|---|
//! | `store/` | podman's store, with what was pulled or loaded. Nothing of an image is run there. |
//! | `builds/` | a store for each project, which only its confined builds write |
//! | `layers/` | what setup commands made |
//! | `trees/` | directories of images that workspaces are copied from |
//! | `names/` | the records. An image counts as whole from when it has one. |

mod builder;
mod catalog;
pub mod devcontainer;
pub mod dockerfile;
mod fetch;
mod inspected;
mod open;
mod record;
mod reference;
mod settings;
mod sweep;

pub use self::builder::Builder;
pub use self::catalog::{Images, directory};
pub use self::open::OpenImage;
pub use self::record::Image;
pub use self::reference::registry_of;
pub use self::settings::names_registry;
pub use self::sweep::{Listed, sweep};
