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

impl FrozenTree for Unused {}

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
    dir: PathBuf,
}

fn open(dir: &Path) -> Workspace {
    Workspace::open(dir, &Context::default()).unwrap().unwrap()
}

/// Copies the checkout at `root` to the workspace `dir`, and returns the tree.
fn copy(root: &Path, dir: &Path, options: &Options) -> PathBuf {
    let checkout = Checkout::discover(root, &Context::default()).unwrap();
    let mut scan = CheckoutScan::take(&checkout, options).unwrap();
    let tree = scan.mounts(dir).tree;
    scan.scaffold(dir).unwrap();
    scan.populate(dir, &Unused).unwrap();
    tree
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
    let tree = copy(&root, &dir, &Options::default());
    Scene { temp, root, tree, dir }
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
        let mut scan =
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
        let Scene { root, tree, dir, temp: _temp } = &scene(staged.as_ref(), &dirty);
        prop_assert_eq!(picture(root), picture(tree));
        prop_assert!(open(dir).settle().unwrap().is_empty());
        let mut history = Vec::new();
        for work in &rounds {
            let before = picture(root);
            perform(tree, work);
            let applied = open(dir).apply(&Unused, &ApplyRequest::default(), &|| Ok(())).unwrap();
            prop_assert!(applied.done, "{:?}", applied.conflicts);
            let (mut expected, mut found) = (picture(tree), picture(root));
            history.extend((found != before).then_some(before));
            let is_held = expected.remove(&Path::new("held").join(HELD)).is_some();
            prop_assert_eq!(applied.held.len(), usize::from(is_held));
            prop_assert_eq!(open(dir).settle().unwrap().unapplied, is_held);
            if is_held {
                expected.remove(Path::new("held"));
                found.remove(Path::new("held"));
            }
            prop_assert_eq!(found, expected);
        }
        for before in history.into_iter().rev() {
            open(dir).undo(false, &|| Ok(())).unwrap();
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
        let Scene { root, tree, dir, temp } = &scene(staged.as_ref(), &dirty);
        let replay = temp.path().join("replay");
        prop_assert!(Command::new("cp").arg("-a").args([root, &replay]).status().unwrap().success());
        perform(tree, &worker);
        perform(root, &user);
        let mut patch = Vec::new();
        open(dir).write_patch(&mut patch).unwrap();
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
        let Scene { root, tree, dir, temp: _temp } = &scene(staged.as_ref(), &dirty);
        let start = picture(root);
        perform(tree, &worker);
        perform(root, &user);
        let (ours, theirs) = (picture(root), picture(tree));
        let applied = open(dir).apply(&Unused, &ApplyRequest { markers, ..ApplyRequest::default() }, &|| Ok(())).unwrap();
        let after = picture(root);
        for (path, what) in ours.iter().filter(|(path, _)| start.get(*path) == theirs.get(*path)) {
            prop_assert_eq!(after.get(path), Some(what), "the worker left {:?} alone", path);
        }
        if applied.done && after != ours {
            open(dir).undo(false, &|| Ok(())).unwrap();
        }
        prop_assert_eq!(picture(root), ours);
    }
}

/// All that a worker can see of a tree: kinds, contents, modes, mtimes and extended attributes.
fn full_picture(root: &Path) -> Vec<String> {
    let describe = |(path, what): (PathBuf, _)| {
        let (full, mut names) = (root.join(&path), [0; 256]);
        let (found, attributes) =
            (full.symlink_metadata().unwrap(), rustix::fs::llistxattr(&full, &mut names));
        format!("{path:?} {what:?} {:?} {:?} {attributes:?}", found.permissions(), found.modified())
    };
    let top = (PathBuf::from("."), ("directory", Vec::new()));
    picture(root).into_iter().chain([top]).map(describe).collect()
}

/// Changes the mode or adds an attribute of some of the entries in `tree`.
fn vandalise(tree: &Path, dice: &[u8]) {
    let paths = picture(tree).into_keys().map(|path| tree.join(path)).chain([tree.into()]);
    for (path, die) in paths.filter(|path| !path.is_symlink()).zip(dice) {
        match die {
            0 => {
                rustix::fs::lsetxattr(&path, "user.note", b"hello", rustix::fs::XattrFlags::empty())
                    .unwrap()
            }
            1 => fs::set_permissions(&path, fs::Permissions::from_mode(0o3717)).unwrap(),
            _ => {}
        }
    }
}

fn pooled_scene(start: &Work) -> (tempfile::TempDir, PathBuf, Options) {
    // The build directory is on a disk, where the temporary one may be in memory.
    let temp = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let (root, pool) = (temp.path().join("checkout"), Pool::new(temp.path()));
    assert!(pool.is_usable(), "unproved: the build directory is not on ext4, XFS or btrfs");
    fs::create_dir(&root).unwrap();
    git(&root, &["init", "--quiet", "--template="]);
    perform(&root, start);
    fs::create_dir(root.join("node_modules")).unwrap();
    fs::write(root.join(".gitignore"), "node_modules").unwrap();
    perform(&root.join("node_modules"), start);
    // A file that was only just written is never reused.
    std::thread::sleep(std::time::Duration::from_millis(25));
    (temp, root, Options { pool: Some(pool), ..Options::default() })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_recycled_tree_equals_a_fresh_copy(
        start in work(false),
        rounds in prop::collection::vec((work(false), prop::collection::vec(0..8u8, 0..30), work(false), any::<bool>(), any::<bool>()), 1..4),
    ) {
        let (temp, root, mut options) = pooled_scene(&start);
        let pool = Pool::new(temp.path());
        let mut dir = temp.path().join("first");
        let mut tree = copy(&root, &dir, &options);
        for (round, (by_worker, dice, by_user, is_kept, hides)) in rounds.into_iter().enumerate() {
            perform(&tree, &by_worker);
            perform(&tree.join("node_modules"), &by_user);
            vandalise(&tree, &dice);
            if is_kept { open(&dir).shrink(&pool) } else { open(&dir).recycle(&pool, &dir) }
            prop_assert_eq!(pool.slots().len(), 1);
            perform(&root, &by_user);
            options.hide = if hides { vec!["a".into()] } else { Vec::new() };

            dir = temp.path().join(format!("recycled-{round}"));
            tree = copy(&root, &dir, &options);
            prop_assert_eq!(pool.slots().len(), 0);
            let fresh = copy(&root, &temp.path().join(format!("fresh-{round}")), &Options { pool: None, ..options.clone() });
            prop_assert_eq!(full_picture(&tree), full_picture(&fresh));
            prop_assert!(open(&dir).settle().unwrap().is_empty());
        }
    }

    #[test]
    fn a_shrunk_tree_keeps_its_patch_and_is_rebuilt_without_the_checkout(start in work(false), done in work(true), later in work(false)) {
        let (temp, root, options) = pooled_scene(&start);
        let (pool, dir) = (Pool::new(temp.path()), temp.path().join("kept"));
        let tree = copy(&root, &dir, &options);
        perform(&tree, &done);
        let patch = |dir: &Path| {
            let mut patch = Vec::new();
            open(dir).write_patch(&mut patch).unwrap();
            patch
        };
        let (before, first_patch) = (full_picture(&tree), patch(&dir));
        open(&dir).settle().unwrap();
        open(&dir).shrink(&pool);

        // The next worker ruins the same files, and then the checkout and the pool go.
        let next = copy(&root, &temp.path().join("next"), &options);
        perform(&next, &later);
        perform(&next.join("node_modules"), &later);
        [&root, &temp.path().join("next")].iter().for_each(|path| remove_tree(path).unwrap());
        pool.remove(&pool.spare(true)).unwrap();

        prop_assert_eq!(&patch(&dir), &first_patch);
        let fork = temp.path().join("fork");
        open(&dir).fork(&fork, &pool, Placement::Mounted, &root).unwrap();
        open(&dir).rebuild().unwrap();
        for dir in [&dir, &fork] {
            prop_assert_eq!(&full_picture(&dir.join("tree")), &before);
            prop_assert_eq!(&patch(dir), &first_patch);
        }
    }
}

#[test]
fn after_a_reboot_a_file_that_lost_its_content_in_the_pool_is_copied_again() {
    let (temp, root, options) = pooled_scene(&vec![("a".into(), Edit::Write(b"whole".into()))]);
    let (pool, first) = (Pool::new(temp.path()), temp.path().join("first"));
    copy(&root, &first, &options);
    open(&first).recycle(&pool, &first);
    let slot = fs::read_dir(temp.path().join(POOL)).unwrap().next().unwrap().unwrap().path();
    fs::write(slot.join("tree/a"), "").unwrap();
    let slot = tree::Dir::open(&slot).unwrap();
    let earlier =
        index::Index { boot_id: "earlier".into(), ..index::Index::load(&slot).unwrap().unwrap() };
    earlier.store(&slot, false).unwrap();
    assert_eq!(
        fs::read(copy(&root, &temp.path().join("second"), &options).join("a")).unwrap(),
        b"whole"
    );
}

#[test]
fn on_tmpfs_a_write_through_a_mapping_is_a_change() {
    let temp = tempfile::tempdir_in("/dev/shm").unwrap();
    let (root, dir) = (temp.path().join("checkout"), temp.path().join("workspace"));
    fs::create_dir(&root).unwrap();
    fs::write(root.join("file"), "text").unwrap();
    let file = copy(&root, &dir, &Options::default()).join("file");
    assert!(open(&dir).settle().unwrap().is_empty());
    let edit = "import mmap, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1";
    assert!(Command::new("python3").args(["-c", edit]).arg(file).status().unwrap().success());
    assert_eq!(open(&dir).settle().unwrap().files, 1);
}
