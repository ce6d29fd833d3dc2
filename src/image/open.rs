//! An image's files, and who the worker is among its users.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::{Images, TREES};
use super::record::Image;
use crate::base::{ErrorKind, Result, ResultExt, dirs, text};
use crate::init::accounts;
use crate::policy::{IMAGE_USER, Policy};
use crate::record::evidence::InnerUser;
use crate::workspace::{self, Layers};

#[derive(Clone)]
pub struct OpenImage {
    pub image: Image,
    pub files: Arc<Layers>,
    /// The user that the policy names.
    pub user: Option<InnerUser>,
    /// The text of `/etc/passwd` and `/etc/group`.
    pub accounts: [String; 2],
}

impl OpenImage {
    pub fn home(&self) -> Option<&Path> {
        self.user.as_ref().map(|user| user.home.as_ref())
    }
}

impl Image {
    /// Opens the image as a worker under `policy` would see it, below the root layer `upper`.
    pub fn open(self, policy: &Policy, upper: Option<&Path>) -> Result<OpenImage> {
        let open = |layers: &[PathBuf]| {
            Layers::open(layers).with_context(|| format!("cannot read the image {}", self.name))
        };
        let mut layers = self.layer_paths();
        if open(&layers)?.has_link("dev") {
            return Err(ErrorKind::Denied
                .error(format!("cannot use the image {}: its /dev is a link", self.name))
                .because("crun below 1.28 follows it out of the root (CVE-2026-47766)")
                .remedy("use an image whose /dev is a directory"));
        }
        layers.splice(..0, upper.filter(|upper| upper.read_dir().is_ok()).map(Into::into));
        let files = Arc::new(open(&layers)?);
        let accounts = ["/etc/passwd", "/etc/group"].map(|path| {
            String::from_utf8_lossy(&files.read(path, accounts::MAX_FILE).unwrap_or_default())
                .into()
        });
        let name = policy.user.as_deref().map(|name| match name {
            IMAGE_USER if self.user.is_empty() => "root",
            IMAGE_USER => &self.user,
            _ => name,
        });
        let user = name.map(|name| find_user(name, &accounts)).transpose()?;
        Ok(OpenImage { image: self, files, user, accounts })
    }
}

fn find_user(name: &str, [passwd, group]: &[String; 2]) -> Result<InnerUser> {
    let account = accounts::find(name, passwd, group).ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("the image has no user {name}"))
            .remedy("name one of its /etc/passwd, root, or a number")
    })?;
    let name = account.name.unwrap_or_else(|| format!("user{}", account.uid));
    // The home is a mount of its own, so a service account's `/` or `/usr/sbin` will not do.
    let is_own = |home: &PathBuf| {
        let is_plain = home.iter().all(|part| part != "..");
        let is_shared = [
            "/dev",
            "/proc",
            "/sys",
            "/etc",
            "/bin",
            "/sbin",
            "/usr/bin",
            "/usr/sbin",
            "/immure",
            "/run",
            "/tmp",
        ];
        is_plain && home.parent().is_some() && !is_shared.iter().any(|top| home.starts_with(top))
    };
    let home = account.home.map(PathBuf::from).filter(is_own);
    let home = home.map_or("/home/worker".into(), |home| PathBuf::from_iter(home.components()));
    Ok(InnerUser { name, uid: account.uid, gid: account.gid, home: home.to_string_lossy().into() })
}

impl Images<'_> {
    /// A directory on the host with what `image` has at `path`. It must never be written.
    pub fn tree(&self, image: &Image, path: &str) -> Result<PathBuf> {
        let of_image = self.dir().join(TREES).join(&image.id);
        let tree = of_image.join(&text::sha256_hex(path.as_bytes())[..16]);
        if tree.exists() {
            return Ok(tree);
        }
        let files = Layers::open(&image.layer_paths()).context("cannot read the image")?;
        let source = files.directory(path).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("the image has no directory {path}"))
                .remedy("correct --workspace-from")
        })?;
        dirs::create_private(&of_image)?;
        let (_lock, partial) = (dirs::lock(&of_image)?, of_image.join("partial"));
        if !tree.exists() {
            workspace::remove_tree(&partial)?;
            dirs::create_private(&partial)?;
            (source.make_checkout(&partial).and_then(|()| std::fs::rename(&partial, &tree)))
                .with_context(|| format!("cannot copy {path} out of the image"))?;
        }
        Ok(tree)
    }
}
