//! Properties of the whole round trip, for random work on random checkouts.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::{Context, Result};
use crate::host::Checkout;

/// The plain path starts no program.
struct Unused;

impl Confined for Unused {
    fn run(&self, job: &Job) -> Result<Output> {
        panic!("ran {:?}", job.argv)
    }
}

impl Settlement for Unused {}

#[derive(Debug, Clone)]
enum Edit {
    Write(Vec<u8>),
    /// Other bytes of the same length, with the mtime put back.
    Disguise,
    FlipExecutable,
    Link(&'static str),
    Directory,
    Remove,
}

type Work = Vec<(PathBuf, Edit)>;

const HELD: &str = ".envrc";

fn work(with_held: bool) -> impl Strategy<Value = Work> {
    let name = prop::sample::select(&["a", "b", "a.txt", "-n", "x y", "q\"\n\u{e9}"][..]);
    let text = "([abc]{0,3}\r?\n){0,12}[ab]?".prop_map(String::into_bytes);
    let edit = prop_oneof![
        5 => text.prop_map(Edit::Write),
        1 => prop::collection::vec(any::<u8>(), 0..200).prop_map(Edit::Write),
        2 => Just(Edit::Disguise),
        1 => Just(Edit::FlipExecutable),
        1 => prop::sample::select(&["absent", "absent/too"][..]).prop_map(Edit::Link),
        1 => Just(Edit::Directory),
        2 => Just(Edit::Remove),
    ];
    let step =
        (prop::collection::vec(name, 1..4), edit, 0..8).prop_map(move |(names, edit, dice)| {
            match dice {
                0 if with_held => (Path::new("held").join(HELD), edit),
                _ => (names.iter().collect(), edit),
            }
        });
    prop::collection::vec(step, 0..16)
}

fn perform(root: &Path, work: &Work) {
    for (relative, edit) in work {
        let mut path = root.to_owned();
        for name in relative {
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                remove_tree(&path).unwrap();
                fs::create_dir(&path).unwrap();
            }
            path.push(name);
        }
        let file = path.symlink_metadata().ok().filter(|found| found.is_file());
        match (edit, file) {
            (Edit::Disguise, Some(file)) => {
                let other: Vec<u8> = fs::read(&path).unwrap().iter().map(|byte| byte ^ 1).collect();
                fs::write(&path, other).unwrap();
                fs::File::open(&path).unwrap().set_modified(file.modified().unwrap()).unwrap();
            }
            (Edit::FlipExecutable, Some(file)) => {
                let flipped = fs::Permissions::from_mode(file.permissions().mode() ^ 0o111);
                fs::set_permissions(&path, flipped).unwrap();
            }
            (Edit::Write(bytes), Some(_)) => fs::write(&path, bytes).unwrap(),
            _ => {
                remove_tree(&path).unwrap();
                match edit {
                    Edit::Write(bytes) => fs::write(&path, bytes).unwrap(),
                    Edit::Link(target) => symlink(target, &path).unwrap(),
                    Edit::Directory => fs::create_dir(&path).unwrap(),
                    _ => {}
                }
            }
        }
    }
}

type Picture = BTreeMap<PathBuf, (&'static str, Vec<u8>)>;

fn picture(root: &Path) -> Picture {
    let (mut seen, mut pending) = (Picture::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir)
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.file_name() != ".git")
        {
            let (path, found) = (entry.path(), entry.metadata().unwrap());
            let what = match found.permissions().mode() & 0o100 {
                _ if found.is_dir() => ("directory", Vec::new()),
                _ if found.is_symlink() => {
                    ("link", path.read_link().unwrap().into_os_string().into_encoded_bytes())
                }
                0 => ("file", fs::read(&path).unwrap()),
                _ => ("executable", fs::read(&path).unwrap()),
            };
            pending.extend(found.is_dir().then(|| path.clone()));
            seen.insert(path.strip_prefix(root).unwrap().to_owned(), what);
        }
    }
    seen
}

fn git(dir: &Path, args: &[&str]) {
    let mut command = Command::new("git");
    command
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap());
    let output = command.current_dir(dir).args(args).output().unwrap();
    assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
}

struct Scene {
    temp: tempfile::TempDir,
    root: PathBuf,
    tree: PathBuf,
    workspace: Workspace,
}

/// `staged` is given to git, if there is any, and `dirty` is not.
fn scene(staged: Option<&Work>, dirty: &Work) -> Scene {
    let temp = tempfile::tempdir().unwrap();
    let (root, dir) = (temp.path().join("checkout"), temp.path().join("workspace"));
    fs::create_dir(&root).unwrap();
    if let Some(staged) = staged {
        perform(&root, staged);
        git(&root, &["init", "--quiet", "--template="]);
        git(&root, &["add", "--all"]);
    }
    perform(&root, dirty);
    let scan = CheckoutScan::take(
        &Checkout::discover(&root, &Context::default()).unwrap(),
        &Options::default(),
    )
    .unwrap();
    let tree = scan.mounts(&dir).tree;
    scan.scaffold(&dir).unwrap();
    scan.populate(&dir, &Unused).unwrap();
    Scene {
        temp,
        root,
        tree,
        workspace: Workspace::open(&dir, &Context::default()).unwrap().unwrap(),
    }
}

#[test]
fn without_mounts_the_tree_is_a_working_repository_where_it_lies() {
    for (placement, borrowed, has_cache) in
        [(Placement::InPlace, 1, true), (Placement::Portable, 0, false)]
    {
        let temp = tempfile::tempdir().unwrap();
        let (root, dir) = (temp.path().join("checkout"), temp.path().join("workspace"));
        fs::create_dir_all(root.join("target")).unwrap();
        fs::write(root.join("target/built"), "").unwrap();
        fs::write(root.join(".gitignore"), "target").unwrap();
        git(&root, &["init", "--quiet", "--template="]);
        git(&root, &["add", "--all"]);
        git(
            &root,
            &["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "First"],
        );
        let options = Options { placement, ..Options::default() };
        let scan =
            CheckoutScan::take(&Checkout::discover(&root, &Context::default()).unwrap(), &options)
                .unwrap();
        let mounts = scan.mounts(&dir);
        scan.scaffold(&dir).unwrap();
        scan.populate(&dir, &Unused).unwrap();
        assert_eq!(
            (&mounts.target, mounts.caches.len(), mounts.borrowed.len()),
            (&mounts.tree, 0, borrowed)
        );
        assert_eq!(mounts.tree.join("target/built").exists(), has_cache);
        assert!(
            Workspace::open(&dir, &Context::default())
                .unwrap()
                .unwrap()
                .settle()
                .unwrap()
                .is_empty()
        );
        if placement == Placement::Portable {
            remove_tree(&root).unwrap();
        }
        git(&mounts.tree, &["fsck"]);
        git(&mounts.tree, &["diff", "--quiet", "HEAD"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn after_each_apply_the_checkout_equals_the_workers_tree_less_what_is_held_back(
        staged in prop::option::of(work(false)),
        dirty in work(false),
        rounds in prop::collection::vec(work(true), 1..3),
    ) {
        let Scene { root, tree, workspace, temp: _temp } = &scene(staged.as_ref(), &dirty);
        prop_assert_eq!(picture(root), picture(tree));
        prop_assert!(workspace.settle().unwrap().is_empty());
        let mut history = Vec::new();
        for work in &rounds {
            let before = picture(root);
            perform(tree, work);
            let applied = workspace.apply(&Unused, &ApplyRequest::default(), &|| Ok(())).unwrap();
            prop_assert!(applied.done, "{:?}", applied.conflicts);
            let (mut expected, mut found) = (picture(tree), picture(root));
            history.extend((found != before).then_some(before));
            let is_held = expected.remove(&Path::new("held").join(HELD)).is_some();
            prop_assert_eq!(applied.held.len(), usize::from(is_held));
            prop_assert_eq!(workspace.settle().unwrap().unapplied, is_held);
            if is_held {
                expected.remove(Path::new("held"));
                found.remove(Path::new("held"));
            }
            prop_assert_eq!(found, expected);
        }
        for before in history.into_iter().rev() {
            workspace.undo(false, &|| Ok(())).unwrap();
            prop_assert_eq!(picture(root), before);
        }
    }

    #[test]
    fn git_applies_the_patch_even_if_it_was_made_after_the_user_changed_everything(
        staged in prop::option::of(work(false)),
        dirty in work(false),
        worker in work(false),
        user in work(false),
    ) {
        let Scene { root, tree, workspace, temp } = &scene(staged.as_ref(), &dirty);
        let replay = temp.path().join("replay");
        prop_assert!(Command::new("cp").arg("-a").args([root, &replay]).status().unwrap().success());
        perform(tree, &worker);
        perform(root, &user);
        let mut patch = Vec::new();
        workspace.write_patch(&mut patch).unwrap();
        fs::write(temp.path().join("patch"), patch).unwrap();
        // Git neither knows of an empty directory nor puts a file in its place.
        prop_assert!(Command::new("find").arg(&replay).args(["-mindepth", "1", "-not", "-path", "*/.git/*", "-type", "d", "-empty", "-delete"]).status().unwrap().success());
        git(&replay, &["apply", "--allow-empty", "../patch"]);
        let files = |root| picture(root).into_iter().filter(|(_, (kind, _))| *kind != "directory").collect::<Picture>();
        prop_assert_eq!(files(&replay), files(tree));
    }

    #[test]
    fn whatever_the_user_did_meanwhile_a_conflict_or_an_undo_leaves_it_as_it_was(
        staged in prop::option::of(work(false)),
        dirty in work(false),
        worker in work(false),
        user in work(false),
        markers in any::<bool>(),
    ) {
        let Scene { root, tree, workspace, temp: _temp } = &scene(staged.as_ref(), &dirty);
        let start = picture(root);
        perform(tree, &worker);
        perform(root, &user);
        let (ours, theirs) = (picture(root), picture(tree));
        let applied = workspace.apply(&Unused, &ApplyRequest { markers, ..ApplyRequest::default() }, &|| Ok(())).unwrap();
        let after = picture(root);
        for (path, what) in ours.iter().filter(|(path, _)| start.get(*path) == theirs.get(*path)) {
            prop_assert_eq!(after.get(path), Some(what), "the worker left {:?} alone", path);
        }
        if applied.done && after != ours {
            workspace.undo(false, &|| Ok(())).unwrap();
        }
        prop_assert_eq!(picture(root), ours);
    }
}
