import pytest

import immure
from support import IDENTITY, attempts, git


def test_changes_reach_the_checkout_only_by_apply_and_undo_takes_them_back(box, checkout):
    box.write("README.md", "Changed.\n")
    [change] = box.diff()
    assert (change.path, change.status) == ("README.md", "modified")
    assert b"+Changed.\n" in change.patch
    assert box.apply(dry_run=True).changed == ["README.md"]
    assert (checkout / "README.md").read_text() == "A project.\n"
    box.apply(["README.md"])
    assert (checkout / "README.md").read_text() == "Changed.\n"
    assert box.undo().restored == ["README.md"]
    assert (checkout / "README.md").read_text() == "A project.\n"


def test_commits_come_out_as_a_branch(box, checkout):
    box.exec(["git", *IDENTITY, "commit", "--allow-empty", "-m", "Inside"])
    assert box.branch("taken").tip == git(checkout, "rev-parse", "taken")
    assert git(checkout, "log", "-1", "--format=%s", "taken") == "Inside"
    assert git(checkout, "rev-parse", "taken") in box.fetch().refs.values()


def test_a_fork_starts_from_a_checkpoint_or_from_now(box):
    box.write("a", "then")
    taken = box.checkpoint()
    box.write("a", "now")
    assert box.checkpoints() == [taken]
    with box.fork(taken.number) as early, box.fork(labels={"is": "late"}) as late:
        late.write("a", "!", append=True)
        assert [one.read_text("a") for one in (early, late, box)] == ["then", "now!", "now"]
    assert not {early.id, late.id} & attempts()


def test_unapplied_work_is_kept_and_can_be_resumed(checkout):
    with immure.Sandbox(checkout=checkout) as box:
        box.write("a", "work")
    assert box.close().kept
    with pytest.raises(immure.Error) as caught:
        box.destroy()
    assert caught.value.kind == "unapplied_work"
    with immure.Sandbox.resume(box.id) as again:
        assert again.read_text("a") == "work"
        again.destroy(force=True)
    assert again.id not in attempts()
