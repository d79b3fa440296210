"""Git operations on a Worker's clone. Every command runs inside the sandbox, and its output is untrusted."""

import re
from collections.abc import Collection
from shlex import join, quote

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import FileAccessError, Sandbox
from frontdesk.git.checkouts import CHECKOUT_GIT_CONFIG, DEFAULT_EXCLUDE_PATTERNS
from frontdesk.git.packs import PACK_OBJECTS_ARGUMENTS, build_exclusion_revisions
from frontdesk.git.repository import BareRepository

_MAX_PACK_BYTES = 200 << 20
_TIMEOUT_SECONDS = 900
_MAX_OUTPUT_BYTES = 4 << 20
_INDEX_PATH = "/tmp/.frontdesk.index"
_PACK_PATH = "/tmp/.frontdesk.pack"
# A Worker's hooks are harmless here, but they could still make the desk's own steps fail.
_SCRIPT_PRELUDE = """set -e
export LC_ALL=C GIT_OPTIONAL_LOCKS=0 GIT_CEILING_DIRECTORIES=/
git() { command git -c safe.directory='*' -c core.hooksPath=/dev/null -c core.fsmonitor=false \
  -c core.quotePath=false -c core.safecrlf=false -c commit.gpgSign=false \
  -c core.autocrlf=false -c core.eol=lf -c core.fileMode=true -c core.attributesFile=/dev/null \
  -c user.name=Frontdesk -c user.email=frontdesk@localhost "$@"; }
"""
_OPERATION_STATE_FILES = (
    ".git/index.lock .git/rebase-* .git/sequencer .git/MERGE_* .git/SQUASH_MSG .git/*PICK_HEAD .git/REVERT_HEAD"
)
_UNSTAGEABLE_MARKER = "unstageable"
# git stages an untracked nested repository as a submodule, or fails if it has no commit. With an index entry below it,
# it is an ordinary directory. `git add -A` then removes that entry, since no such file exists.
_ENTER_NESTED_REPOSITORIES = r"""for depth in 1 2 3 4 5; do
  nested=$(git ls-files -o --exclude-standard | grep '/"\{0,1\}$') || break
  printf '%s\n' "$nested" | sed 's/^/nested /'
  printf '%s\n' "$nested" | sed "s|/\(\"\{0,1\}\)\$|/.frontdesk-placeholder\1|
s|^|100644 $(git hash-object --stdin </dev/null)$(printf '\t')|" | git update-index --index-info
done"""
# `stage_tree COMMAND` runs COMMAND on a copy of the index. If that fails, it stages every file, on a repaired index.
_STAGE_TREE = f"""stage_tree() {{
  export GIT_INDEX_FILE={_INDEX_PATH}
  [ ! -e {_INDEX_PATH}.lock ] || rm -f {_INDEX_PATH}.lock
  warnings=$( (cp -fp .git/index {_INDEX_PATH} && "$@") 2>&1) || warnings=failed
  case $warnings in failed | *embedded*)
    (cp -fp .git/index {_INDEX_PATH} && git ls-files) >/dev/null 2>&1 || (rm -f {_INDEX_PATH}; git read-tree HEAD)
    {_ENTER_NESTED_REPOSITORIES}
    git add -A || {{ echo {_UNSTAGEABLE_MARKER}; exit 1; }}
  esac
}}
"""
# The host wrote the index, so every file appears modified and is read again until `read_status` first refreshes it.
# `add_edited_paths` stages only what the status lists, unless that is so long that matching its paths would be slower.
# It then writes one pack instead of a loose object per file, which is not synced either. That compresses a blob even if
# it is stored already, so only the first snapshot does it.
_STATUS_FUNCTIONS = r"""read_status() {
  [ -e .git/refreshed ] && may_refresh=0 || may_refresh=1
  status=$(export GIT_OPTIONAL_LOCKS=$may_refresh
    git -c core.untrackedCache=false status --porcelain=v2 --branch -unormal --no-renames --ignore-submodules=none
  ) && true >.git/refreshed || status=
} 2>/dev/null
add_edited_paths() {
  if [ -z "$status" ] || [ ${#status} -gt 16000 ]; then
    [ $may_refresh = 0 ] || set -- -c core.bigFileThreshold=1 -c core.fsync=none
    git "$@" add -A; return
  fi
  paths=$(printf '%s\n' "$status" | sed -n 's/^1 .[^.] \([^ ]* \)\{6\}//p;t
s/^u \([^ ]* \)\{9\}//p;t
s/^? //p') || return
  [ -z "$paths" ] || printf '%s\n' "$paths" | git --literal-pathspecs add -A --pathspec-from-file=-
}
"""
# `git add` converts content (text, eol, ident, working-tree-encoding), and for a blob that was committed before its
# attributes applied, that yields a different blob although nobody edited the file. `restore_untouched COMMIT` resets
# such index entries: those whose file has the bytes of the blob in COMMIT, either raw or as a checkout writes them.
_RESTORE_UNTOUCHED = r"""restore_untouched() (
  [ -s .git/info/attributes ] || [ -n "$(git ls-files --with-tree=$1 ':(glob)**/.gitattributes')" ] || exit 0
  work=/tmp/.frontdesk.untouched tab=$(printf '\t')
  rm -rf $work; mkdir -p $work/files
  git diff-index --cached --no-renames --diff-filter=M $1 | sed -n '/^:100... 100/p' >$work/modified
  [ -s $work/modified ] || exit 0
  cut -f2 $work/modified >$work/paths
  (export GIT_INDEX_FILE=$work/index; git read-tree $1; git checkout-index --prefix=$work/files/ --stdin <$work/paths)
  git hash-object --no-filters --stdin-paths <$work/paths >$work/actual
  sed "s|^\"\{0,1\}|&$work/files/|" $work/paths | git hash-object --no-filters --stdin-paths >$work/expected
  while IFS= read -r row && read -r actual <&3 && read -r expected <&4; do
    set -- ${row%%"$tab"*}
    if [ $actual = $3 ] || [ $actual = $expected ]; then printf '%s %s\t%s\n' $2 $3 "${row#*"$tab"}"; fi
  done <$work/modified 3<$work/actual 4<$work/expected | git update-index --index-info
  rm -rf $work
)
"""


class UncommittableChangeError(InfrastructureError):
    """The checkout has content that cannot be committed, and that the Worker can remove."""


class WorktreeSnapshot(Struct, frozen=True):
    """The result of `SandboxClone.create_snapshot`."""

    commit: str
    """The working tree, committed on top of HEAD and any MERGE_HEAD. If nothing changed, the Ticket's head commit."""
    has_unsaved_work: bool
    """The clone holds work that is not in the snapshot, such as a stash."""
    edited_submodules: tuple[str, ...]
    nested_repositories: tuple[str, ...] = ()
    """Untracked directories that have a `.git` of their own. The snapshot has their files."""
    is_pristine: bool = False
    """The clone is known to be on its branch at the head commit, with no edit and no git operation in progress."""


class SandboxClone(Struct, frozen=True):
    """A Worker's clone of `mirror`, on `branch`, accessed only through `sandbox`."""

    sandbox: Sandbox
    mirror: BareRepository
    branch: str
    private_paths: Collection[str] = ()
    """Files in the working tree that no snapshot includes, even if the Worker has staged or committed them."""

    async def create_snapshot(self, head: str, known_commits: set[str]) -> WorktreeSnapshot:
        """Copy the working tree to the mirror as a commit, without changing HEAD or the index.

        `known_commits` are already in the mirror and are excluded from the pack.

        Raises:
            UncommittableChangeError: git cannot stage a file, or the pack exceeds `_MAX_PACK_BYTES`.
        """
        exclusions = " ".join(build_exclusion_revisions(known_commits))
        pristine_status = quote(f"# branch.oid {head}\n# branch.head {self.branch}")
        output = await self._run_script(
            "save the checkout",
            f"""{_STATUS_FUNCTIONS}{_STAGE_TREE}report_snapshot() {{
  echo "snapshot $1"
  git for-each-ref --format='leftover' --no-merged=$1 refs/stash refs/heads
}}
has_operation_state() {{ for path in {_OPERATION_STATE_FILES}; do [ ! -e "$path" ] || return 0; done; return 1; }}
read_status
if [ "$status" = {pristine_status} ] && ! has_operation_state && true >{_INDEX_PATH}; then
  echo pristine; report_snapshot {head}; exit
fi
resolve_head() {{ git rev-parse HEAD^{{commit}} HEAD^{{tree}} {head}^{{commit}}; }}
oids=$(resolve_head 2>/dev/null) || {{ {self._build_repair_script(head)}; status=; oids=$(resolve_head); }}
set -- $oids
parent=$1 parent_tree=$2
stage_tree add_edited_paths
{f"git update-index --force-remove -- {join(self.private_paths)}" if self.private_paths else ""}
export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
merging=$([ ! -e .git/MERGE_HEAD ] || git rev-parse -q --verify MERGE_HEAD || true)
{_RESTORE_UNTOUCHED}restore_untouched {head}
if [ "$parent$merging" != {head} ]; then
  for merged in {" ".join(known_commits)}; do
    git merge-base --is-ancestor $merged ${{merging:-$parent}} 2>/dev/null || continue
    git merge-base --is-ancestor $merged {head} || restore_untouched $merged
  done
fi
tree=$(git write-tree)
if [ "$parent $parent_tree$merging" = "{head} $tree" ]; then commit={head}
else commit=$(git commit-tree $tree -p $parent ${{merging:+-p $merging}} -m Snapshot); fi
case "{" ".join(known_commits)}" in *$commit*) ;; *)
  printf '%s\\n' $commit {exclusions} | git {" ".join(PACK_OBJECTS_ARGUMENTS)} >{_PACK_PATH}
esac
report_snapshot $commit
if [ -f .gitmodules ]; then git diff-files --name-only --ignore-submodules=none | sed 's/^/edited /'; fi
""",
        )
        snapshot_match = re.search(r"(?m)^snapshot ([0-9a-f]{40})$", output)
        if not snapshot_match:
            raise InfrastructureError("git could not save the checkout.", output)
        commit = snapshot_match[1]
        if commit not in known_commits:
            try:
                pack = await self.sandbox.read_file(_PACK_PATH, max_bytes=_MAX_PACK_BYTES)
            except FileAccessError as error:
                limit = f"The limit on one change is {_MAX_PACK_BYTES >> 20} MB"
                raise UncommittableChangeError(f"The change cannot leave the sandbox: {error} {limit}.") from None
            await self.mirror.import_pack(pack)
        return WorktreeSnapshot(
            commit,
            has_unsaved_work="\nleftover" in output,
            edited_submodules=tuple(re.findall(r"(?m)^edited (.+)$", output)),
            nested_repositories=tuple(re.findall(r"(?m)^nested (.+)$", output)),
            is_pristine="pristine" in output.split("\n"),
        )

    async def set_branch_head(self, commit: str) -> None:
        """Point the Ticket's branch at `commit`, which has the last snapshot's tree, without changing any file."""
        await self._run_script(
            "record the commit",
            # The snapshot's index already matches `commit`, whereas `git reset` would read every file again.
            # A pristine snapshot leaves that file empty, since the clone's own index matches.
            f"""if [ ! -f {_INDEX_PATH} ] || [ -s {_INDEX_PATH} ]; then
  rm -rf .git/index {_OPERATION_STATE_FILES}
  cp -p {_INDEX_PATH} .git/index
fi
{self._build_head_command()}
git update-ref HEAD {commit}""",
        )

    async def merge_commit(self, commit: str) -> list[str]:
        """Merge `commit` into a checkout with no uncommitted edits, and return the paths that have conflicts."""
        output = await self._run_script(
            "merge",
            # A file that `restore_untouched` reset still looks modified, which blocks a merge that changes it. git
            # trusts the stat data of a file that it wrote itself, provided that the index is newer than the file.
            f"""git update-index -q --refresh >/dev/null || true
if ! git diff-files --quiet --ignore-submodules; then
  touch -t 203701010000 .git/index; git checkout-index -afu; sleep 1; touch .git/index
fi
git merge -q --ff --no-edit {commit} || git rev-parse -q --verify MERGE_HEAD
git diff --name-only --diff-filter=U | sed 's/^/conflict /'""",
        )
        return re.findall(r"(?m)^conflict (.+)$", output)

    async def apply_tree_changes(self, old_tree: str, new_tree: str) -> None:
        """Apply the diff from `old_tree` to `new_tree`. Nothing changes if an affected file was edited meanwhile."""
        # The merge runs on the restored index. Only the staged index has stat data that lets git update the files.
        script = f"""{_STATUS_FUNCTIONS}{_STAGE_TREE}{_RESTORE_UNTOUCHED}[ -e .git/refreshed ] || read_status
stage_tree git add -A
staged=$(git write-tree)
cp -p {_INDEX_PATH} {_INDEX_PATH}.target
target=$(export GIT_INDEX_FILE={_INDEX_PATH}.target
  restore_untouched {old_tree} && git read-tree -m -i {old_tree} {new_tree} && git write-tree)
git read-tree -m -u $staged $target"""
        await self._run_script("change the checkout's files", script)

    async def list_changed_paths(self, base: str) -> list[str]:
        """List the paths that differ from `base`, including untracked files."""
        # This runs concurrently with a commit or the Worker's own git. `git diff` locks the index, so it uses a copy.
        script = f"""export GIT_INDEX_FILE=/tmp/.frontdesk.seen
if [ ! -f $GIT_INDEX_FILE ] || [ .git/index -nt $GIT_INDEX_FILE ]; then
  cp -p .git/index $GIT_INDEX_FILE.$$; mv $GIT_INDEX_FILE.$$ $GIT_INDEX_FILE
fi
git diff --name-only --no-renames {base} -- 2>/dev/null; git ls-files -o --exclude-standard"""
        return sorted(set((await self._run_script("list changes", script)).splitlines()) - {*self.private_paths})

    async def prepare_for_reuse(self, refs: dict[str, str]) -> None:
        """Remove the lock files of a killed git, and update `refs` to the origin's current commits."""
        script = f"""rm -f .git/*.lock .git/refreshed
find .git -name '*.lock' -type f -exec rm -f {{}} + || true
{self._build_alternates_command()} || true
"""
        script += "".join(f"git update-ref {quote(name)} {oid} || true\n" for name, oid in refs.items())
        await self._run_script("prepare the checkout", script)

    def _build_repair_script(self, head: str) -> str:
        """Return a script that recreates a deleted or corrupt `.git` at `head`, preserving the working tree."""
        return f"""excluded=$(cat .git/info/exclude 2>/dev/null || printf %s {quote(DEFAULT_EXCLUDE_PATTERNS)})
  rm -rf .git; mkdir -p .git/objects/info .git/refs .git/info
  printf %s {quote(CHECKOUT_GIT_CONFIG)} >.git/config; printf '%s\\n' "$excluded" >.git/info/exclude
  {self._build_alternates_command()}
  {self._build_head_command()}
  git reset -q {head} --"""

    def _build_alternates_command(self) -> str:
        return f"printf '%s\\n' {quote(str(self.mirror.directory / 'objects'))} >.git/objects/info/alternates"

    def _build_head_command(self) -> str:
        return f"printf '%s\\n' {quote(f'ref: refs/heads/{self.branch}')} >.git/HEAD"

    async def _run_script(self, purpose: str, script: str) -> str:
        """Run `script` in the sandbox and return its output. `purpose` completes "git could not ..." on failure."""
        result = await self.sandbox.run(
            _SCRIPT_PRELUDE + script, timeout_seconds=_TIMEOUT_SECONDS, max_output_bytes=_MAX_OUTPUT_BYTES
        )
        if result.exit_code:
            output = (result.output.head + result.output.tail)[-4000:]
            error_lines = re.findall(r"(?m)^(?:error|fatal): (.+)", output)
            reason = result.termination_reason or (error_lines[0] if error_lines else "see its output")
            error_type = UncommittableChangeError if _UNSTAGEABLE_MARKER in output.split("\n") else InfrastructureError
            raise error_type(f"git could not {purpose}: {reason}", output)
        return result.output.head
