// Reads Vitest's task tree after each run. `--reporter` would replace the project's own reporters.
"use strict";
const Module = require("module");
const { ReportWriter, claimOwnership, loadSelection } = require("./session.cjs");

/** Writes the results under `task`, and counts its tests by state in `counts`. */
function writeTask(writer, file, task, titles, counts) {
  const { state, errors, duration } = task.result ?? {};
  if (!task.tasks) {
    const outcome = { pass: "passed", fail: "failed" }[state] ?? "skipped";
    counts[outcome] += 1;
    if (state === "run" || (!state && task.mode === "run")) counts.unfinished += 1;
    else writer.writeCase(file, titles, task.fails && state === "pass" ? "skipped" : outcome, errors?.[0], duration);
    return;
  }
  if (errors?.length) {
    const isFile = "filepath" in task;
    if (isFile) writer.writeCase(file, [], task.tasks.length ? "failed" : "load_error", errors[0]);
    else writer.writeHookFailure(file, titles, errors[0]);
  }
  for (const child of task.tasks) writeTask(writer, file, child, [...titles, child.name], counts);
}

/** Writes a failure for each file with an unhandled error, which fails the run but none of its tests. */
function writeUnhandledErrors(writer, vitest, counts) {
  const errors = vitest.config.dangerouslyIgnoreUnhandledErrors ? [] : vitest.state.getUnhandledErrors();
  for (const [file, error] of new Map(errors.map((error) => [error?.VITEST_TEST_PATH, error]))) {
    if (file) writer.writeHookFailure(file, ["unhandled error"], error);
    else counts.unfinished += 1;
  }
}

function writeResults(writer, vitest, specifications) {
  const counts = { passed: 0, failed: 0, skipped: 0, unfinished: 0 };
  const getSortKey = (file) => `${file.filepath}\0${file.projectName}`;
  const files = vitest.state.getFiles().sort((left, right) => (getSortKey(left) < getSortKey(right) ? -1 : 1));
  for (const file of files) {
    if (!["pass", "fail", "skip", "todo"].includes(file.result?.state ?? file.mode)) counts.unfinished += 1;
    writeTask(writer, file.filepath, file, file.projectName ? [file.projectName] : [], counts);
  }
  writeUnhandledErrors(writer, vitest, counts);
  // After a bail, the remaining tests look like skipped ones.
  const hasBailed = vitest.config.bail > 0 && counts.failed >= vitest.config.bail && counts.skipped > 0;
  writer.finishReport(files.length >= specifications.length && !counts.unfinished && !hasBailed);
}

function patchVitest(Vitest) {
  const originalRunFiles = Vitest.prototype.runFiles;
  const selection = loadSelection();
  Vitest.prototype.runFiles = async function (specifications, ...otherValues) {
    if (selection) {
      specifications = specifications.filter((entry) => selection.hasFile(entry.moduleId ?? entry[1]));
      this.config.passWithNoTests = true;
      for (const { config } of [this, ...this.projects]) config.bail = 0;
    }
    const writer = new ReportWriter("vitest");
    const result = await originalRunFiles.call(this, specifications, ...otherValues);
    try {
      writeResults(writer, this, specifications);
    } catch {
      // An unknown task format leaves the report incomplete.
    }
    return result;
  };
}

/** Returns `result`, with a call to `patchVitest` appended if it is the module that defines the unexported class. */
function appendPatchCall(url, result) {
  if (!url.includes("/vitest/dist/") || !/^class Vitest \{/m.test(String(result.source))) return result;
  return { ...result, source: `${result.source}\n;globalThis[Symbol.for("frontdesk.patchVitest")]?.(Vitest);` };
}

function installAdapter() {
  claimOwnership();
  let hooks;
  globalThis[Symbol.for("frontdesk.patchVitest")] = (Vitest) => {
    hooks?.deregister();
    patchVitest(Vitest);
  };
  if (Module.registerHooks) {
    hooks = Module.registerHooks({ load: (url, context, loadNext) => appendPatchCall(url, loadNext(url, context)) });
  } else {
    const source = `${appendPatchCall}
      export const load = async (url, context, loadNext) => appendPatchCall(url, await loadNext(url, context));`;
    Module.register(`data:text/javascript,${encodeURIComponent(source)}`);
  }
}

module.exports = { installAdapter };
