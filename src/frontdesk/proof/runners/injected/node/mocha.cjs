// Listens to Mocha's runner. Mocha accepts only one reporter, which stays the project's.
"use strict";
const path = require("path");
const { ReportWriter, claimOwnership, loadSelection } = require("./session.cjs");

const START_DIRECTORY = process.cwd();

/** Returns the fields of `error`, with absolute paths in the frames that Mocha has made relative. */
function restoreStackPaths(error) {
  if (typeof error?.stack !== "string") return error;
  const stack = error.stack.replace(/^( +at [^(\n]*\()(?=[^/:\n][^:\n]*:\d+:\d+\)$)/gm, `$1${START_DIRECTORY}/`);
  return { name: error.name, message: error.message || error.name, stack };
}

function filterSuite(suite, selection) {
  suite.bail(false);
  suite.tests = suite.tests.filter((test) => selection.hasCase(test.file, test.titlePath()));
  for (const child of suite.suites) filterSuite(child, selection);
}

/** Returns a file whose selection runs `hook`. The file that defines a root hook may have no test. */
function getHookFile(hook) {
  let file;
  if (hook.parent?.root) hook.parent.eachTest?.((test) => (file ??= test.file));
  return file ?? hook.file;
}

function observeRunner(runner, writer, hasBail) {
  const reportedTests = new Set();
  const writeTest = (test, outcome, error) => {
    reportedTests.add(test);
    writer.writeCase(test.file, test.titlePath(), outcome, error, test.duration);
  };
  const failedHooks = [];
  runner.on("pass", (test) => writeTest(test, "passed"));
  runner.on("pending", (test) => writeTest(test, "skipped"));
  runner.on("fail", (runnable, filteredError) => {
    const error = restoreStackPaths(filteredError);
    if (runnable.type !== "hook") return writeTest(runnable, "failed", error);
    failedHooks.push([runnable, error]);
    // The hook's current title names a test, which depends on the selection.
    const titles = [...runnable.titlePath().slice(0, -1), runnable.originalTitle ?? runnable.title];
    writer.writeHookFailure(getHookFile(runnable), titles, error);
  });
  runner.once("end", () => {
    // Mocha silently omits the remaining tests of a suite whose hook failed.
    for (const [hook, error] of hasBail ? [] : failedHooks) {
      hook.parent?.eachTest?.((test) => reportedTests.has(test) || writeTest(test, "failed", error));
    }
    // In parallel mode `total` is 0.
    writer.finishReport(runner.total ? reportedTests.size >= runner.total : !(hasBail && runner.failures));
  });
}

function installAdapter({ packageDirectory }) {
  const exports = require(packageDirectory);
  const { prototype } = exports.default ?? exports;
  const { loadFilesAsync: originalLoadFiles, run: originalRun } = prototype;
  const selection = loadSelection();
  let writer;

  function startReport() {
    claimOwnership();
    writer ??= new ReportWriter("mocha");
  }

  prototype.loadFilesAsync = async function (...values) {
    startReport();
    const { files } = this;
    // An unselected file is loaded too, because it may define globals or root hooks.
    for (const file of files) {
      this.files = [file];
      try {
        await originalLoadFiles.apply(this, values);
      } catch (error) {
        if (selection?.hasFile(path.resolve(file)) === false) continue;
        writer.writeCase(path.resolve(file), [], "load_error", error);
        writer.finishReport(false);
        throw error;
      } finally {
        this.files = files;
      }
    }
  };

  prototype.run = function (...values) {
    prototype.run = originalRun;
    prototype.loadFilesAsync = originalLoadFiles;
    startReport();
    if (selection) {
      // In parallel mode, workers load `files` and run all their tests.
      this.files = this.files.filter((file) => selection.hasFile(path.resolve(file)));
      this.options.bail = false;
      filterSuite(this.suite, selection);
    }
    const runner = originalRun.apply(this, values);
    observeRunner(runner, writer, this.suite.bail() || this.options.bail);
    return runner;
  };
}

module.exports = { installAdapter };
