//! The flags that prove a run in an image.

use std::path::PathBuf;

/// The image that the proof's workers run in, if any, and how.
#[derive(Debug, Clone, Default, clap::Args)]
#[group(skip)]
pub struct InImage {
    /// Prove a run in the image of this archive
    #[arg(long, value_name = "FILE")]
    pub image: Option<PathBuf>,
    /// As this user of the image
    #[arg(long, requires = "image")]
    pub user: Option<String>,
    /// With a writable root
    #[arg(long, requires = "image")]
    pub writable_root: bool,
}
