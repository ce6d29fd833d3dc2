//! Brings all of the worker's branches and tags into the checkout, as those of a remote.

use serde::Serialize;

use super::install;
use super::taken::Taken;
use crate::base::{ErrorKind, Result, ResultExt, text};
use crate::workspace::confined::Confined;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::review::HeldBack;

const MAX_REFS: usize = 1000;

#[derive(Default)]
pub struct Fetched {
    pub refs: Vec<FetchedRef>,
    /// Paths in the commits that `apply` would hold back.
    pub held: Vec<HeldBack>,
}

#[derive(Serialize)]
pub struct FetchedRef {
    pub name: String,
    pub id: String,
    /// What the ref was before, if an earlier fetch had made it.
    pub old_id: Option<String>,
}

impl Workspace {
    /// Fetches each ref with new objects to `refs/remotes/immure/NAME/`. The first of `names` is
    /// used under which no other attempt has refs. The worker may be running.
    pub fn fetch(&self, names: &[&str], confined: &dyn Confined) -> Result<Fetched> {
        let (repo, _lock) = self.lock_repository()?;
        let theirs = self.refs(repo).context("cannot read the worker's refs")?;
        let head = theirs.head();
        let branches = theirs.below("refs/heads").map(|(name, id)| (name.to_vec(), id));
        let tags = theirs.below("refs/tags").map(|(name, id)| ([b"tags/", name].concat(), id));
        let detached = head.as_deref().filter(|_| theirs.current_branch().is_none());
        let all = branches.chain(tags).chain(detached.map(|id| (b"detached".to_vec(), id)));
        let (wanted, tips): (Vec<_>, Vec<_>) = all
            .filter(|(_, id)| !repo.tips.contains(*id))
            .map(|(name, id)| (name, id.to_owned()))
            .unzip();
        if wanted.is_empty() {
            return Ok(Fetched::default());
        } else if wanted.len() > MAX_REFS {
            return Err(ErrorKind::LimitExceeded
                .error(format!("the worker has over {MAX_REFS} new branches and tags"))
                .remedy("take one with `immure apply --branch NAME`"));
        }

        let (mut taken, mut ours) =
            (Taken::load(self)?, install::read_refs(&self.dir, repo, confined)?);
        let is_free = |prefix: &String| {
            gix::validate::reference::name(prefix.as_str().into()).is_ok()
                && ours
                    .below(prefix)
                    .all(|(_, id)| taken.tips.contains(id) || tips.iter().any(|tip| tip == id))
        };
        let prefixes: Vec<_> =
            names.iter().map(|name| format!("refs/remotes/immure/{name}")).collect();
        let prefix = prefixes.iter().find(|prefix| is_free(prefix)).or(prefixes.last());
        let prefix = RelPath::default().join(prefix.map_or("refs/remotes/immure", String::as_str));

        let checked = self.check(repo, tips.clone(), confined)?;
        let mut updates: Vec<(RelPath, _, _)> = Vec::new();
        for (name, id) in wanted.iter().map(|name| prefix.join(name)).zip(&checked.tips) {
            let old_id = ours.id_of(&name).map(str::to_owned);
            if let Some(other) = ours
                .clash(&name)
                .filter(|other| **other != name || updates.iter().any(|(done, ..)| done == *other))
            {
                return Err(ErrorKind::Conflict
                    .error(format!("cannot make {name}"))
                    .because(format!("{other} is in its way"))
                    .remedy(
                        "delete that with `git update-ref -d`, or rename the worker's branch",
                    ));
            }
            ours.insert(name.clone(), id);
            updates.push((name, id, old_id));
        }
        if updates
            .iter()
            .any(|(_, id, old_id)| old_id.as_ref() != Some(id) || !taken.tips.contains(*id))
        {
            checked.install(self, repo, &mut taken)?;
        }
        for (name, id, _) in updates.iter().filter(|(_, id, old_id)| old_id.as_ref() != Some(id)) {
            install::set_ref(&self.dir, repo, name, id, true, confined)?;
        }
        if let Some(at) = tips.iter().position(|tip| Some(tip) == head.as_ref()) {
            let review = self.review(&[])?;
            let (committed, _) = self.split_by_commit(&review, &checked, &checked.tips[at])?;
            taken
                .files
                .extend(committed.iter().map(|change| (change.path.clone(), change.new.clone())));
        }
        taken.store(self).context("the refs were fetched, but the attempt cannot record that")?;
        let fetched = |(name, id, old_id): (RelPath, &String, _)| FetchedRef {
            name: text::escape_bytes(name.as_bytes()),
            id: id.clone(),
            old_id,
        };
        Ok(Fetched { refs: updates.into_iter().map(fetched).collect(), held: checked.held.clone() })
    }
}
