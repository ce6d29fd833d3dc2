//! A repository of one commit, for a worker that may not read the history.

use std::io;

use gix::bstr::ByteSlice;

use super::private::Copied;
use super::repo::{Repo, read_index};
use super::scratch::{Scratch, copy};
use crate::base::{Result, ResultExt};
use crate::workspace::rules::Globs;
use crate::workspace::tree::Dir;

impl Repo {
    /// Gives `git` the tree of HEAD and the staged files, less what is hidden, and nothing else.
    pub(super) fn flatten(&mut self, git: &Dir, copied: &Copied) -> Result<()> {
        let failed = "cannot make a one-commit repository";
        let format = self.record.format.with_ref_files();
        let scratch = Scratch::new(copied.dir, &self.record, format, copied.confined)?;
        let stand_in = (self.record.head.as_ref())
            .map(|head| self.commit_without_hidden(&scratch, head, copied.hide))
            .transpose()
            .context(failed)?;

        // Git rewrites the index, since it alone can open up a sparse one.
        let staged = || -> io::Result<()> {
            crate::workspace::tree::remove_in(&scratch.dir, b"index")?;
            let own = Dir::open(&self.own)?;
            let wanted = |name: &[u8]| name == b"index" || name.starts_with(b"sharedindex.");
            (own.list()?.iter().filter(|entry| wanted(&entry.name)))
                .try_for_each(|entry| copy(&own, &scratch.dir, &entry.name, 0))
        };
        staged().context(failed)?;
        self.drop_hidden(&scratch, copied.hide).context(failed)?;
        self.index = read_index(&scratch.path, format)?.0;
        self.index.remove_tree();

        let revisions = stand_in.as_ref().map(|id| format!("{id}\n")).unwrap_or_default();
        // The cache of trees in the index could still name one that holds a hidden file.
        let blobs = (self.index.entries().iter())
            .filter(|entry| !entry.mode.is_submodule() && !entry.mode.is_sparse())
            .map(|entry| format!("{}\n", entry.id));
        let wanted: String = std::iter::once(revisions).chain(blobs).collect();
        let packs = scratch.pack(&wanted, &["--window=0"]).context(failed)?;
        let install = || -> io::Result<()> {
            let to = git.child(b"objects")?.make(b"pack")?;
            (packs.list()?.iter())
                .try_for_each(|pack| Ok(rustix::fs::renameat(&packs, &pack.name, &to, &pack.name)?))
        };
        install().context(failed)?;
        let synthetic = super::missing_from_checkout(git, &self.record).context(failed)?;
        self.record.synthetic = synthetic.iter().map(ToString::to_string).collect();
        self.refs = self.refs.only_head(stand_in.clone());
        self.record.stand_in = stand_in;
        Ok(())
    }

    fn commit_without_hidden(&self, scratch: &Scratch, head: &str, hide: &Globs) -> Result<String> {
        scratch.git(&["read-tree", head], b"")?;
        self.drop_hidden(scratch, hide)?;
        let tree = scratch.id(&["write-tree", "--missing-ok"], b"")?;
        scratch.id(&["commit-tree", &tree], b"The checkout, without its history\n")
    }

    fn drop_hidden(&self, scratch: &Scratch, hide: &Globs) -> Result<()> {
        let listed = scratch.git(&["ls-files", "-z"], b"")?;
        let hidden =
            listed.split_str("\0").filter(|path| !path.is_empty() && self.is_hidden(hide, path));
        let hidden: Vec<u8> = hidden.flat_map(|path| [path, b"\0"].concat()).collect();
        let args = ["update-index", "--force-write-index", "--force-remove", "-z", "--stdin"];
        scratch.git(&args, &hidden).map(drop)
    }
}
