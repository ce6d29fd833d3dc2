//! Copies the checkout for a worker.
//!
//! A scan walks the checkout and selects paths, which is enough to plan the mounts. The copy then
//! runs while the engine starts.

pub mod copy;
mod names;
pub mod selection;
mod walk;

use std::io;
use std::path::Path;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};

pub use self::names::is_cache_name;
pub use self::selection::Options;
use self::selection::Selection;
use super::confined::Confined;
use super::git::{self, Copied};
use super::manifest::{self, KEPT, MANIFEST, Manifest, ManifestEntry, TREE, VERSION};
use super::mounts::{self, Mounts, Placement};
use super::path::RelPath;
use super::rules::Globs;
use super::tree::{Content, Dir, Node, Pack, Stamp};
use crate::base::text::count;
use crate::base::{Result, ResultExt, dirs};
use crate::host::Checkout;

/// What the worker is to get.
pub struct CheckoutScan {
    checkout: Checkout,
    options: Options,
    hide: Globs,
    found: Selection,
}

impl CheckoutScan {
    pub fn take(checkout: &Checkout, options: &Options) -> Result<Self> {
        let hide = Globs::parse(&options.hide, &checkout.root)?;
        let include = Globs::parse(&options.include, &checkout.root)?;
        let mut found = walk::walk(checkout, options, &hide, &include)
            .with_context(|| format!("cannot read the checkout {}", checkout.root.display()))?;
        for repo in &mut found.repos {
            let tracks_hidden = if options.history { repo.tracks_any(&hide) } else { Some(false) };
            found.hidden_history |= tracks_hidden == Some(true);
            repo.flattened = !options.history || tracks_hidden != Some(false);
            repo.record.borrows = !repo.flattened && options.placement != Placement::Portable;
        }
        Ok(Self { checkout: checkout.clone(), options: options.clone(), hide, found })
    }

    pub fn mounts(&self, dir: &Path) -> Mounts {
        let repos = self.found.repos.iter().map(|repo| &repo.record);
        let overlays = self.found.overlays.iter().enumerate();
        Mounts::new(dir, &self.checkout.root, self.options.placement, overlays, repos)
    }

    pub fn secrets(&self) -> &[RelPath] {
        &self.found.secrets
    }

    /// Whether any of `globs` matches a path that was left out.
    pub fn leaves_out_any(&self, globs: &[String]) -> bool {
        Globs::parse(globs, &self.checkout.root).is_ok_and(|globs| {
            let mut left_out = self.found.withheld.iter();
            left_out.any(|path| globs.matches(path, true))
        })
    }

    /// What the user may be surprised to find missing.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let lists = [
            (&self.found.secrets, "untracked secret"),
            (&self.found.unreadable, "unreadable path"),
        ];
        for (paths, noun) in lists.into_iter().filter(|(paths, _)| !paths.is_empty()) {
            let shown: Vec<_> = paths.iter().take(3).map(ToString::to_string).collect();
            let more = if paths.len() > shown.len() { ", ..." } else { "" };
            notes.push(format!(
                "left out {}: {}{more}",
                count(paths.len(), noun),
                shown.join(", ")
            ));
        }
        if self.options.history && self.found.repos.iter().any(|repo| repo.flattened) {
            let holds = if self.found.hidden_history { "holds" } else { "may hold" };
            notes.push(format!(
                "the history {holds} hidden files, so the worker gets a single commit"
            ));
        }
        notes
    }

    /// Makes what the engine needs before it can start: the mounts and the working directory.
    pub fn scaffold(&self, dir: &Path) -> Result<()> {
        dirs::create_private(dir)?;
        let make = || -> io::Result<()> {
            let dir = Dir::open(dir)?;
            let tree = dir.make(TREE.as_bytes())?;
            for (number, path) in self.found.overlays.iter().enumerate() {
                tree.make_all(path)?;
                mounts::make_overlay(&dir, number)?;
            }
            tree.make_all(&self.cwd()).map(drop)
        };
        make().with_context(|| format!("cannot make a workspace in {}", dir.display()))
    }

    fn cwd(&self) -> RelPath {
        RelPath::default().resolve(&self.checkout.cwd, &self.checkout.root).unwrap_or_default()
    }

    /// Fills the scaffold. The worker must not start before this returns.
    pub fn populate(self, dir: &Path, confined: &dyn Confined) -> Result<()> {
        let failed = || format!("cannot copy the checkout to {}", dir.display());
        let cwd = self.cwd();
        let Self { checkout, options, hide, mut found } = self;
        let home = Dir::open(dir).with_context(failed)?;
        let tree = home.child(TREE.as_bytes()).with_context(failed)?;
        let kept = (!options.throwaway).then(|| home.create(KEPT.as_bytes(), 0o600).map(Pack::new));
        let kept = kept.transpose().with_context(failed)?;
        let source = Dir::open(&checkout.root).with_context(failed)?;
        let copies = copy::copy(&found, &source, &tree, kept.as_ref()).with_context(failed)?;

        let mut clean = vec![Vec::new(); found.repos.len()];
        for copy in &copies.entries {
            if let (Some(repo), Node::File { stamp, .. }) = (copy.clean_in, &copy.entry.node) {
                clean[repo].push((&copy.path, *stamp));
            }
        }
        let mut repos = Vec::new();
        for (repo, clean) in found.repos.drain(..).zip(clean) {
            let (tree, hide, owner) = (&tree, &hide, options.owner);
            repos.push(repo.make_private(&Copied { dir, tree, clean, owner, hide, confined })?);
        }
        git::point_at_stores(&tree, &repos, options.placement).with_context(failed)?;
        copy::finish_folders(&found.folders, &tree).with_context(failed)?;

        found.withheld.extend(copies.unreadable);
        let mut manifest = Manifest {
            version: VERSION,
            checkout: checkout.root.as_path().into(),
            repos,
            ignores: found.ignores,
            withheld: found.withheld,
            overlays: found.overlays,
            caches: found.caches,
            entries: copies.entries.into_iter().map(|copy| (copy.path, copy.entry)).collect(),
        };
        // The working directory is there even if it is ignored or hidden.
        for above in cwd.lineage().filter_map(RelPath::parse).filter(|path| !path.is_root()) {
            if !above.lineage().any(|dir| manifest.caches.contains(dir)) {
                manifest
                    .entries
                    .entry(above)
                    .or_insert(ManifestEntry { ignored: true, ..ManifestEntry::new(Node::Dir) });
            }
        }
        seal(manifest, &home, &tree, kept).with_context(failed)
    }
}

/// Records the git directories, marks the entries whose ctime proves nothing, and stores it all.
fn seal(mut manifest: Manifest, home: &Dir, tree: &Dir, kept: Option<Pack>) -> io::Result<()> {
    for repo in &manifest.repos {
        let git = repo.path.join(".git");
        let config = git.join("config");
        let Some(node) = tree.node_at(&config)? else { continue };
        let offset =
            kept.as_ref().map(|kept| kept.add(&Content::at(tree, &config)?)).transpose()?;
        let entry =
            ManifestEntry { base: offset.map(manifest::Base::Kept), ..ManifestEntry::new(node) };
        let dirs = [git.join("hooks"), git].map(|dir| (dir, ManifestEntry::new(Node::Dir)));
        manifest.entries.extend(dirs.into_iter().chain([(config, entry)]));
    }
    kept.map(Pack::finish).transpose()?;

    // No later change can get a ctime before this one. A kernel with fine-grained timestamps
    // gives one to an inode that was just looked at, and then no entry is left in doubt.
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let mut sealed = 0;
    for _ in 0..2 {
        rustix::fs::futimens(home, &Timestamps { last_access: now, last_modification: now })?;
        sealed = Stamp::of(&rustix::fs::fstat(home)?).ctime;
    }
    for entry in manifest.entries.values_mut() {
        entry.racy = matches!(entry.node, Node::File { stamp, .. } if stamp.ctime >= sealed);
    }
    manifest::store(home, MANIFEST, &manifest, false)
}
