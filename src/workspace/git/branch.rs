//! Bringing the worker's commits to a new branch of the checkout.

use gix::bstr::ByteSlice;

use super::check::{Commit, commits};
use super::install;
use super::scratch::{self};
use super::sign;
use super::taken::Taken;
use crate::base::{ErrorKind, Result, ResultExt, text};
use crate::workspace::confined::{Confined, FrozenTree};
use crate::workspace::manifest::RepoRecord;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::review::HeldBack;
use crate::workspace::tree::Dir;

pub struct BranchRequest<'a> {
    pub name: &'a str,
    /// Sign each commit on the host, with the user's own setting.
    pub sign: bool,
    pub dry_run: bool,
}

#[derive(Debug)]
pub struct Branched {
    /// Whether the user signs every commit, and these are not signed.
    pub lacks_signatures: bool,
    pub tip: String,
    /// Oldest first.
    pub commits: Vec<Commit>,
    /// Paths in those commits that `apply` would hold back.
    pub held: Vec<HeldBack>,
    /// Changes in the worker's tree that the branch does not have.
    pub uncommitted: Vec<RelPath>,
}

impl Workspace {
    /// The checkout's own repository, with a lock that keeps other applies and fetches out.
    pub(super) fn lock_repository(&self) -> Result<(&RepoRecord, Dir)> {
        let repo =
            self.manifest.repos.first().filter(|repo| repo.path.is_root()).ok_or_else(|| {
                ErrorKind::WrongState
                    .error("the checkout is not a git repository")
                    .remedy("take the files with `immure apply`")
            })?;
        let checkout = self.open_checkout()?;
        checkout.lock_if_possible();
        scratch::remove_leftovers(&self.home);
        Ok((repo, checkout))
    }

    /// The commit that the branch `name` is to get: the worker's HEAD, or else its branch of that
    /// name, or else its only branch with new commits.
    fn tip_to_bring(&self, repo: &RepoRecord, name: &str) -> Result<String> {
        let refs = self.refs(repo).context("cannot read the worker's refs")?;
        let new: Vec<_> =
            refs.below("refs/heads").filter(|(_, tip)| !repo.tips.contains(*tip)).collect();
        let only = new.first().filter(|_| new.len() == 1);
        let other = new.iter().find(|(branch, _)| *branch == name.as_bytes()).or(only);
        let head = refs.head().filter(|tip| !repo.tips.contains(tip));
        head.or(other.map(|(_, tip)| (*tip).to_owned())).ok_or_else(|| {
            let error = ErrorKind::WrongState.error("the worker's HEAD has no new commits");
            let names: Vec<_> =
                new.iter().take(8).map(|(branch, _)| text::escape_bytes(branch)).collect();
            match names.is_empty() {
                true => error.remedy("take its files with `immure apply`"),
                false => {
                    error.because(format!("they are on the branches {}", names.join(", "))).remedy(
                        "give --branch one of those names, or take them all with `immure fetch`",
                    )
                }
            }
        })
    }

    pub fn branch(
        &self,
        _: &impl FrozenTree,
        request: &BranchRequest,
        confined: &dyn Confined,
    ) -> Result<Branched> {
        let BranchRequest { name, sign, dry_run } = *request;
        let (repo, _lock) = self.lock_repository()?;
        let (branch, existing) = install::find_branch(&self.dir, repo, name, confined)?;
        let worker_tip = self.tip_to_bring(repo, name)?;
        let checked = self.check(repo, vec![worker_tip.clone()], confined)?;
        let tip = checked.tips[0].clone();
        // A branch that is at this tip and was never recorded is what a killed run left.
        let mut taken = Taken::load(self)?;
        if existing.as_ref().is_some_and(|at| *at != tip || sign || taken.tips.contains(&tip)) {
            return Err(install::name_is_taken(name, &branch));
        }
        let review = self.review(&[])?;
        let (committed, uncommitted) = self.split_by_commit(&review, &checked, &tip)?;
        let uncommitted = uncommitted.iter().filter(|change| !change.is_in_git_directory());
        let mut branched = Branched {
            lacks_signatures: !sign && sign::is_usual(self),
            commits: commits(&checked.scratch, &checked.range)?,
            tip,
            held: checked.held.clone(),
            uncommitted: uncommitted.map(|change| change.path.clone()).collect(),
        };
        if dry_run {
            return Ok(branched);
        }
        checked.install(self, repo, &mut taken)?;
        if sign {
            let order = checked.scratch.git(
                &["rev-list", "--stdin", "--reverse", "--topo-order"],
                checked.range.as_bytes(),
            )?;
            let signed = sign::commits(self, &checked.store, order.lines())
                .context("cannot sign the commits")?;
            // The unsigned commits are in the checkout only until git prunes them.
            taken.replayed.extend(signed.keys().cloned());
            for id in
                branched.commits.iter_mut().map(|commit| &mut commit.id).chain([&mut branched.tip])
            {
                *id = signed.get(id).unwrap_or(id).clone();
            }
        }
        if existing.is_none() {
            install::set_ref(&self.dir, repo, &branch, &branched.tip, false, confined)?;
        }
        taken
            .files
            .extend(committed.iter().map(|change| (change.path.clone(), change.new.clone())));
        taken.store(self).map_err(|cause| {
            ErrorKind::PartlyApplied
                .error(format!("the branch {name} was made, but the attempt cannot record that"))
                .because(cause)
                .remedy("make room, and run the same command again")
        })?;
        Ok(branched)
    }
}
