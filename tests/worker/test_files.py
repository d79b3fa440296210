"""The `read` and `edit` tools, and the truncation of long output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.testing.model import make_finish_turn, make_tool_turn
from frontdesk.worker.tools import ToolError
from frontdesk.worker.tools.text_replacement import replace_text
from tests.support.repos import commit_files
from tests.support.workers import list_tool_results


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"a\r\nb\r\nc\r\n", "b", "x\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb\n", "a\n", b"a\r\nc\r\n"),
        (b"\xef\xbb\xbfa\nb", "a", "x", b"\xef\xbb\xbfx\nb"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\r\nc\n", "a\nb\nc", "a\nnew\nb\nc", b"a\nnew\nb\r\nc\n"),
        (b"caf\xe9\nb\0\n", "b", "é", b"caf\xe9\n\xc3\xa9\0\n"),
        (b"caf\xe9\nb\n", "b", "é", b"caf\xe9\n\xe9\n"),
        (b"a\rb\rc", "b\nc", "b\nx\nc\nd", b"a\rb\rx\rc\rd"),
        (b"a\r\nb\n", "a\r\n", "a\n", b"a\nb\n"),
        (b"100% (a)\n", "% (a)", "\\1", b"100\\1\n"),
    ],
)
def test_edit_preserves_all_other_bytes(content, old, new, expected):
    assert replace_text(content, old, new)[0] == expected


@given(st.lists(st.sampled_from([b"\n", b"\r\n"]), min_size=1, max_size=8), st.data())
def test_edit_preserves_line_endings_for_any_context(endings, data):
    endings[-1] = data.draw(st.sampled_from([endings[-1], b""]))
    first, changed, last = sorted(data.draw(st.integers(0, len(endings) - 1)) for _ in range(3))
    lines = [f"line {index}" for index in range(len(endings))]
    edited = [*lines[:changed], "other", *lines[changed + 1 :]]
    before, after = (
        b"".join(line.encode() + ending for line, ending in zip(text, endings, strict=True)) for text in (lines, edited)
    )
    old, new = ("\n".join(text[first : last + 1]) for text in (lines, edited))
    assert replace_text(before, old, new)[0] == after


def test_edit_is_rejected_when_text_matches_more_than_once():
    with pytest.raises(ToolError, match="lines 1 and 3"):
        replace_text(b"aa\nb\naa\n", "aa", "c")
    with pytest.raises(ToolError, match="more than once"):
        replace_text(b"aaa", "aa", "c")


def test_edit_reports_nearest_line_when_text_is_not_found():
    with pytest.raises(ToolError, match="nearest is line 2:\n\treturn value"):
        replace_text(b"def f():\n\treturn value\n", "  return value", "c")


def test_edit_replaces_every_match_when_all_is_set():
    assert replace_text(b"a b a", "a", "c", replace_all=True)[0] == b"c b c"


async def test_tools_preserve_undecodable_bytes(open_worker, model, repo):
    commit_files(repo, {"latin": b"caf\xe9\0\r\nold\r\n"})
    calls = (
        make_tool_turn("shell", command="cat latin")
        + make_tool_turn("read", path="latin")
        + make_tool_turn("edit", path="latin", old="old", new="x")
    )
    model.set_script([calls, make_finish_turn("Done\0.")])
    async with open_worker() as worker:
        assert (await worker.run_worker()).summary == "Done."
        assert await (await worker.workspace.get_sandbox()).read_file("latin", max_bytes=99) == b"caf\xe9\0\r\nx\r\n"
    assert list_tool_results(model.requests[1])[1] == "caf\ufffd\ufffd\nold"


async def test_long_output_is_truncated_and_readable_from_file(open_worker, model):
    def choose_turn(body):
        tool_results = list_tool_results(body)
        if not tool_results:
            return make_tool_turn("shell", command="seq 100000")
        file = tool_results[0].split("kept in ")[1].split("]")[0]
        reads = make_tool_turn("read", path=file) + make_tool_turn("read", path=file, offset="50000", limit=2)
        return (
            reads + make_tool_turn("read", path=file, offset=100001) if len(tool_results) == 1 else make_finish_turn()
        )

    model.set_script(choose_turn)
    async with open_worker() as worker:
        await worker.run_worker()
    truncated, page, middle, past_end = list_tool_results(model.requests[-1])
    assert len(truncated) < 12_200 and truncated.startswith("1\n") and truncated.endswith("100000")
    last = page.splitlines()[-2]
    assert len(page) < 12_200 and page.endswith(f"[Lines 1-{last} of 100000. Go on with offset {int(last) + 1}.]")
    assert middle.startswith("50000\n50001\n[") and "only 100,000 lines" in past_end


@pytest.mark.parametrize(("path", "expected"), [("nope", "nope"), ("wide", "too long")])
async def test_read_reports_missing_file_or_overlong_line(open_worker, model, repo, path, expected):
    commit_files(repo, {"wide": "x" * 50_000})
    model.set_script([make_tool_turn("read", path=path), make_finish_turn()])
    async with open_worker() as worker:
        await worker.run_worker()
    (result,) = list_tool_results(model.requests[1])
    assert expected in result


@pytest.mark.parametrize("path", ["logo.png", "logo.jpg"])
async def test_read_sends_image_with_media_type_of_its_content(open_worker, model, repo, path):
    commit_files(repo, {path: b"\x89PNG\r\n\x1a\n"})
    model.set_script([make_tool_turn("read", path=path), make_finish_turn()])
    async with open_worker() as worker:
        await worker.run_worker()
    assert "data:image/png" in str(model.requests[1])
