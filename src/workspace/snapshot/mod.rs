//! Copies the checkout for a worker.
//!
//! A scan walks the checkout and selects paths, which is enough to plan the mounts. The copy then
//! runs while the engine starts.

pub mod copy;
mod digest;
mod lease;
mod names;
pub mod selection;
mod walk;

use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};

use self::copy::Copier;
use self::lease::Survey;
pub use self::names::is_cache_name;
use self::selection::Selection;
pub use self::selection::{Options, Progress};
use super::confined::Confined;
use super::contents::Contents;
use super::git::{self, Copied};
use super::index::{Index, Role, trusted_before};
use super::manifest::MANIFEST_VERSION;
use super::manifest::{self, KEPT, MANIFEST, Manifest, ManifestEntry, TREE};
use super::mounts::{self, Mounts, Placement};
use super::path::RelPath;
use super::pool::Pool;
use super::rules::Globs;
use super::tree::{Content, Dir, Node, Pack, drop_aside, side_by_side};
use super::uv;
use crate::base::Size;
use crate::base::text::count;
use crate::base::{Result, ResultExt, dirs};
use crate::host::Checkout;
use crate::host::process;
use std::collections::BTreeSet;

/// What the worker is to get.
pub struct CheckoutScan {
    checkout: Checkout,
    options: Options,
    hide: Globs,
    found: Selection,
    /// What the tree holds before the copy, if it came from the pool.
    recycled: Index,
    survey: Option<JoinHandle<Option<Survey>>>,
}

impl CheckoutScan {
    pub fn take(checkout: &Checkout, options: &Options) -> Result<Self> {
        let hide = Globs::parse(&options.hide, &checkout.root)?;
        let include = Globs::parse(&options.include, &checkout.root)?;
        let survey = pool_of(options).cloned().and_then(|pool| {
            let root = checkout.root.clone();
            thread::Builder::new().spawn(move || Survey::take(&pool, &root)).ok()
        });
        let mut found = walk::walk(checkout, options, &hide, &include)
            .with_context(|| format!("cannot read the checkout {}", checkout.root.display()))?;
        for repo in &mut found.repos {
            let tracks_hidden = if options.history { repo.tracks_any(&hide) } else { Some(false) };
            found.hidden_history |= tracks_hidden == Some(true);
            repo.flattened = !options.history || tracks_hidden != Some(false);
            repo.record.borrows = !repo.flattened && options.placement != Placement::Portable;
        }
        Ok(Self {
            checkout: checkout.clone(),
            options: options.clone(),
            hide,
            found,
            recycled: Index::default(),
            survey,
        })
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
            notes.push(format!("left out {}: {}", count(paths.len(), noun), first_few(paths)));
        }
        let hooks: usize = self.found.repos.iter().map(|repo| repo.hooks().len()).sum();
        let ignored = &self.found.ignored;
        let left_out: Vec<_> = [
            (!ignored.is_empty()).then(|| {
                format!(
                    "{} ({}), which --include GLOB brings",
                    count(ignored.len(), "ignored path"),
                    first_few(ignored)
                )
            }),
            (hooks > 0 && !self.options.hooks)
                .then(|| format!("{}, which --hooks brings", count(hooks, "git hook"))),
        ]
        .into_iter()
        .flatten()
        .collect();
        notes.extend(
            (!left_out.is_empty()).then(|| format!("left out {}", left_out.join(", and "))),
        );
        if !self.found.oversized.is_empty() {
            notes.push(format!(
                "too large to copy (over {} or {} files), and so an overlay: {}; --caches copy copies it",
                Size(walk::MAX_CACHE_BYTES), walk::MAX_CACHE_FILES, first_few(&self.found.oversized)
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
    pub fn scaffold(&mut self, dir: &Path) -> Result<()> {
        if let Some((pool, parent)) = pool_of(&self.options).zip(dir.parent()) {
            dirs::create_private(parent)?;
            let survey = self.survey.take().and_then(|thread| thread.join().ok()?);
            self.recycled = lease::lease(survey, pool, &self.checkout.root, &self.found, dir)?;
        }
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
        let (cwd, is_recyclable) = (self.cwd(), pool_of(&self.options).is_some());
        let Self { checkout, options, hide, mut found, recycled, .. } = self;
        let home = Dir::open(dir).with_context(failed)?;
        let tree = &home.child(TREE.as_bytes()).with_context(failed)?;
        let source = &Dir::open(&checkout.root).with_context(failed)?;
        let contents = &Contents::new(
            &home,
            options.pool.as_ref().map(|pool| pool.contents_of(&checkout.root)),
        );
        let copier = Copier {
            found: &found,
            options: &options,
            source,
            tree,
            recycled: &recycled,
            contents,
            lacks_reflinks: false.into(),
        };
        let (mut dirs, copies) = copier.copy().with_context(failed)?;
        contents.finish().with_context(failed)?;

        let (mut repos, mut git_indexes) = (Vec::new(), Vec::new());
        for (number, repo) in found.repos.drain(..).enumerate() {
            let clean = copies
                .clean
                .iter()
                .filter(|(repo, ..)| *repo == number)
                .map(|(_, at, stamp)| (*at, *stamp));
            let (hide, owner, hooks) = (&hide, options.owner, options.hooks);
            let (record, git_index) = repo.make_private(&Copied {
                dir,
                tree,
                clean: clean.collect(),
                owner,
                hooks,
                hide,
                confined,
            })?;
            repos.push(record);
            git_indexes.extend(git_index);
        }
        git::point_at_stores(tree, &repos, options.placement).with_context(failed)?;
        copy::finish_dirs(&mut dirs, tree).with_context(failed)?;
        let mut index = Index { boot_id: process::boot_id().with_context(failed)?.into(), dirs };

        found.withheld.extend(copies.unreadable);
        let mut manifest = Manifest {
            version: MANIFEST_VERSION,
            checkout: checkout.root.as_path().into(),
            repos,
            ignores: found.ignores,
            withheld: found.withheld,
            overlays: found.overlays,
            caches: found.caches,
            entries: copies.links.into_iter().collect(),
            is_indexed: true,
            is_recyclable,
            landmarks: landmarks(&index),
        };
        // The working directory is there even if it is ignored or hidden.
        for above in cwd.lineage().filter_map(RelPath::parse) {
            if index.position(above.as_bytes()).is_none()
                && !above.lineage().any(|dir| manifest.caches.contains(dir))
            {
                manifest.entries.insert(
                    above,
                    ManifestEntry { ignored: true, ..ManifestEntry::new(Node::Dir) },
                );
            }
        }
        uv::carry_over(&manifest, source, tree);
        let files = index.file_count();
        let (sealed, written) = side_by_side(
            files,
            || seal(manifest, &mut index, &cwd, &home, tree),
            || git_indexes.into_iter().try_for_each(git::PendingIndex::write),
        );
        sealed.and(written).with_context(failed)?;
        drop_aside((index, recycled, found.folders), files);
        Ok(())
    }
}

/// The pool, unless the worker could reach a tree's files by another way than its own mount.
fn pool_of(options: &Options) -> Option<&Pool> {
    options.pool.as_ref().filter(|_| options.placement == Placement::Mounted)
}

fn first_few(paths: &[RelPath]) -> String {
    let shown: Vec<_> = paths.iter().take(3).map(ToString::to_string).collect();
    shown.join(", ") + if paths.len() > shown.len() { ", ..." } else { "" }
}

/// The paths that may mark a project's settings or a bare repository.
fn landmarks(index: &Index) -> BTreeSet<RelPath> {
    let marks =
        |name: &[u8]| name.starts_with(b".") || matches!(name, b"HEAD" | b"refs" | b"commondir");
    let mut found = BTreeSet::new();
    for dir in index.dirs.iter().filter(|dir| dir.role != Role::Cache) {
        found.extend(marks(dir.path.name()).then(|| dir.path.clone()));
        found.extend(
            dir.files.iter().filter(|file| marks(&file.name)).map(|file| dir.path.join(&file.name)),
        );
    }
    found
}

/// Records the git directories, marks the entries whose ctime proves nothing, and stores it all.
fn seal(
    mut manifest: Manifest,
    index: &mut Index,
    cwd: &RelPath,
    home: &Dir,
    tree: &Dir,
) -> io::Result<()> {
    let kept = Pack::new(home.create(KEPT.as_bytes(), 0o600)?);
    for repo in &manifest.repos {
        let (git, hooks) = (repo.path.join(".git"), repo.path.join(".git").join("hooks"));
        let given = tree.beneath(&hooks)?.list()?.into_iter().map(|hook| hooks.join(hook.name));
        for path in given.chain([git.join("config")]) {
            let Some(node) = tree.node_at(&path)? else { continue };
            let base = Some(manifest::Base::Kept(kept.add(&Content::at(tree, &path)?)?));
            manifest.entries.insert(path, ManifestEntry { base, ..ManifestEntry::new(node) });
        }
        manifest.entries.extend([hooks, git].map(|dir| (dir, ManifestEntry::new(Node::Dir))));
    }
    kept.finish()?;
    let clock = trusted_before(home)?;
    for entry in manifest.entries.values_mut() {
        entry.racy = matches!(entry.node, Node::File { stamp, .. } if stamp.ctime >= clock);
    }
    let unlisted_cwd = index.position(cwd.as_bytes()).is_none().then_some(cwd);
    manifest
        .entries
        .keys()
        .chain(&manifest.overlays)
        .chain(unlisted_cwd)
        .for_each(|path| index.pin_above(path));
    index.pin_racy(clock);
    index.store(home, false)?;
    manifest::store(home, MANIFEST, &manifest, false)
}
