"""What keeps the cost of a Proof low for a large suite, and of a user's first secret scan."""

from frontdesk.core.secrets import REDACTED, register_secret
from frontdesk.proof import demonstration, secret_scan
from frontdesk.proof.cache_encoding import decode_cache_value, encode_cache_value
from frontdesk.proof.check_result import CheckResult
from frontdesk.proof.runners import CaseId, CaseOutcome, CaseResult, RunReport
from tests.support.repos import CHECK_COMMAND, commit_files
from tests.support.workspaces import FIX_COMMAND


def build_result(output=""):
    ids = (CaseId(f"test_module_{index // 100}.py", "ScaleTest", f"test_{index}") for index in range(2_000))
    report = RunReport(tuple(CaseResult(case_id, CaseOutcome.PASSED) for case_id in ids), ("unittest",))
    return CheckResult("pytest", 0, output, 1.0, report=report)


def test_large_result_is_stored_losslessly_in_few_bytes_per_test():
    text = encode_cache_value(build_result())
    assert decode_cache_value(text, CheckResult) == build_result()
    assert len(text) < 2_000 * 10


def test_compressed_result_has_no_registered_secret():
    register_secret("secret-in-a-large-result")
    text = encode_cache_value(build_result("secret-in-a-large-result"))
    assert decode_cache_value(text, CheckResult).output == REDACTED


def test_rules_are_compiled_only_when_cache_is_empty(tmp_path, monkeypatch):
    commands, start_process = [], secret_scan.subprocess.Popen
    monkeypatch.setenv("KF_RULE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        secret_scan.subprocess, "Popen", lambda command, **_: commands.append(command) or start_process(["true"])
    )
    secret_scan.start_rule_compilation()
    (tmp_path / "rules.vscdb").touch()
    secret_scan.start_rule_compilation()
    assert len(commands) == 1


async def test_demonstration_imports_only_its_module_when_suite_is_large(workspace_harness, repo, monkeypatch):
    monkeypatch.setattr(demonstration, "LARGE_SUITE_TEST_COUNT", 1)
    # Repetitions share a sandbox, so a second import there would find the directory.
    commit_files(repo, {"test_other.py": "import os\n\nif os.system('mkdir /tmp/imported'):\n    os._exit(1)\n"})
    workspace_harness.configure_repo(repo, check=CHECK_COMMAND)
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict == "proved"
    assert workspace_harness.runtime.sandboxes.check_run_count == 4
