"""A partial clone as the origin."""

import pytest

from frontdesk.app import api
from frontdesk.core.errors import InfrastructureError
from frontdesk.git.mirror import Mirror
from frontdesk.testing.model import make_finish_turn
from tests.support.cli import write_settings
from tests.support.repos import commit_files, run_git
from tests.support.turns import FIX_TURN


def make_partial_clone(repo, object_filter):
    for version in ("old", "new"):
        commit_files(repo, {"docs/version.txt": version})
    run_git(repo, "config", "uploadpack.allowFilter", "true")
    clone = repo.parent / "partial: clone's"
    run_git(repo, "clone", "-q", f"--filter={object_filter}", f"file://{repo}", str(clone))
    return clone


def list_missing_objects(clone):
    return [line for line in run_git(clone, "rev-list", "--objects", "--missing=print", "HEAD").split() if "?" in line]


async def test_run_is_proved_in_a_partial_clone(home, model, repo):
    clone = make_partial_clone(repo, "blob:none")
    write_settings(home, model)
    model.set_script([FIX_TURN + make_finish_turn()])
    report = await api.run(api.Request("Fix add", str(clone)))
    assert report.proof.verdict == "proved"
    assert report.proof.commit in run_git(clone, "branch", "--format=%(objectname)")


@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
async def test_mirror_gets_whole_history_and_clone_stays_partial(home, repo, object_filter):
    clone = make_partial_clone(repo, object_filter)
    missing_objects = list_missing_objects(clone)
    mirror = Mirror(home, str(clone))
    head = (await mirror.fetch(["HEAD"]))["HEAD"]
    assert run_git(mirror.directory, "show", f"{head}~:docs/version.txt") == "old"
    assert missing_objects and list_missing_objects(clone) == missing_objects


async def test_fetch_names_the_cause_when_remote_of_partial_clone_is_gone(home, repo):
    clone = make_partial_clone(repo, "blob:none")
    repo.rename(repo.with_name("moved"))
    with pytest.raises(InfrastructureError, match="is a partial clone"):
        await Mirror(home, str(clone)).fetch(["HEAD"])
