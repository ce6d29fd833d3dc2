//! Where a link would lead once it stood in the checkout, worked out without following it.

use std::path::{Component, Path};

use gix::bstr::ByteSlice;

use crate::workspace::path::RelPath;
use crate::workspace::tree::{Dir, Node};

const MAX_LOOKUPS: usize = 400;

/// The path at which a link at `path` ends, or `None` if it may leave the tree at `root`.
///
/// Each link on the way may be as in any of `trees`, since an apply can bring some and not others.
pub fn follow(path: &RelPath, target: &[u8], root: &Path, trees: &[&Dir]) -> Option<RelPath> {
    let mut pending = vec![step(path, target, root)?];
    let (mut end, mut lookups) = (None, 0);
    while let Some(reached) = pending.pop() {
        for on_the_way in reached.lineage().filter_map(RelPath::parse).filter(|at| !at.is_root()) {
            for tree in trees {
                lookups += 1;
                if lookups > MAX_LOOKUPS {
                    return None;
                }
                if let Ok(Some(Node::Link(next))) = tree.node_at(&on_the_way) {
                    let rest = reached.below(on_the_way.as_bytes())?.to_path().ok()?;
                    pending.push(step(&on_the_way, &next.0, root)?.resolve(rest, root)?);
                }
            }
        }
        end = Some(reached);
    }
    end
}

/// Follows one name. It gives up on a `..` after a name, since a later change could move where that
/// leads.
fn step(link: &RelPath, target: &[u8], root: &Path) -> Option<RelPath> {
    let target = target.to_path().ok()?;
    let mut after_a_name =
        target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
    if after_a_name.any(|part| part == Component::ParentDir) {
        return None;
    }
    link.parent().resolve(target, root)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_leaves_the_tree_by_itself_or_through_another() {
        let temp = tempfile::tempdir().unwrap();
        for (name, target) in [("out", "../elsewhere"), ("here", "."), ("loop", "loop")] {
            symlink(target, temp.path().join(name)).unwrap();
        }
        let tree = Dir::open(temp.path()).unwrap();
        let link = RelPath::parse(b"dir/link").unwrap();
        let end = |target: &str| follow(&link, target.as_bytes(), "/checkout".as_ref(), &[&tree]);
        for target in ["../here/a", "/checkout/a"] {
            assert_eq!(end(target), RelPath::parse(b"a"), "{target}");
        }
        for target in ["../..", "/etc", "../out/file", "../here/..", "../loop"] {
            assert_eq!(end(target), None, "{target}");
        }
    }
}
