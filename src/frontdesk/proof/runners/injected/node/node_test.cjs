// Observes the event stream of node:test in each test file's process. A `--test-reporter` option would replace the
// default reporter, and could not detect a file that calls `process.exit(0)`.
"use strict";
const { EventEmitter } = require("events");
const path = require("path");
const { Readable } = require("stream");
const { ReportWriter, claimOwnership, loadSelection } = require("./session.cjs");

class FileRecorder {
  #writer = new ReportWriter("node:test");
  #entryPoint;
  #titles = [];
  #hasEvents = false;
  #hasResults = false;
  #hasFailure = false;
  #hasFinished = false;
  #isEventLoopEmpty = false;
  #uncaughtError;

  /** A coordinator only runs test files as subprocesses, which report their own tests. */
  constructor(entryPoint, isCoordinator) {
    this.#entryPoint = entryPoint;
    this.isCoordinator = isCoordinator;
    if (!isCoordinator) claimOwnership();
    process.on("uncaughtExceptionMonitor", (error) => (this.#uncaughtError ??= error));
    process.on("beforeExit", () => (this.#isEventLoopEmpty = true));
    process.on("exit", (exitCode) => this.#finishReport(exitCode));
  }

  handleEvent(type, data) {
    this.#hasEvents = true;
    if (type === "test:plan" && data.nesting === 0) this.#hasFinished = true;
    if (this.isCoordinator) return;
    if (type === "test:start") this.#titles.splice(data.nesting, Infinity, data.name);
    if (type === "test:pass" || type === "test:fail") this.#writeResult(data, type === "test:fail");
  }

  #writeResult(data, hasFailed) {
    const { error, type, duration_ms: milliseconds } = data.details ?? {};
    const isSkipped = [data.skip, data.todo].some((reason) => reason !== undefined && reason !== false);
    if (type === "suite" && (!hasFailed || error?.failureType === "subtestsFailed")) return;
    const outcome = isSkipped || data.expectFailure ? "skipped" : hasFailed ? "failed" : "passed";
    this.#hasResults = true;
    this.#hasFailure ||= outcome === "failed";
    const file = this.#entryPoint || data.file;
    const titles = data.name === file ? [] : [...this.#titles.slice(0, data.nesting), data.name];
    if (type === "suite" && outcome === "failed") this.#writer.writeHookFailure(file, titles, error?.cause ?? error);
    else this.#writer.writeCase(file, titles, outcome, error?.cause ?? error, milliseconds);
  }

  #finishReport(exitCode) {
    if (!this.isCoordinator && exitCode && !this.#hasFailure) {
      const outcome = this.#hasResults ? "failed" : "load_error";
      this.#writer.writeCase(this.#entryPoint, [], outcome, this.#uncaughtError ?? `Exit code ${exitCode}`);
    }
    const hasEndedWithoutTests = !this.#hasEvents && (this.#isEventLoopEmpty || this.#uncaughtError);
    this.#writer.finishReport(this.#hasFinished || hasEndedWithoutTests);
  }
}

/** Calls `listener` with each event of the first `TestsStream`, a class that Node.js does not export. */
function observeTestsStream(listener) {
  Object.defineProperty(Readable.prototype, "emit", {
    configurable: true,
    // An accessor, unlike a wrapper, adds no frame to the stack traces of other streams.
    get() {
      if (this.constructor?.name !== "TestsStream") return EventEmitter.prototype.emit;
      delete Readable.prototype.emit;
      this.emit = function (type, ...values) {
        try {
          if (typeof type === "string" && type.startsWith("test:")) listener(type, values[0]);
        } catch {
          // An unknown event format must not fail the run. The test is then missing from the report.
        }
        return EventEmitter.prototype.emit.call(this, type, ...values);
      };
      return this.emit;
    },
    set(value) {
      Object.defineProperty(this, "emit", { value, configurable: true, enumerable: true, writable: true });
    },
  });
}

function installAdapter({ entryPoint }) {
  let recorder;
  if (process.env.NODE_TEST_CONTEXT) {
    if (loadSelection()?.hasFile(entryPoint) === false) process.exit(0);
    recorder = new FileRecorder(entryPoint, false);
  }
  observeTestsStream((type, data) => {
    if (!recorder) {
      const hasTestOption = process.execArgv.includes("--test");
      const isIsolated = !/test-isolation[= ]none/.test(`${process.execArgv.join(" ")} ${process.env.NODE_OPTIONS}`);
      const isFileEvent = typeof data.name === "string" && path.resolve(data.name) === data.file;
      recorder = new FileRecorder(hasTestOption ? "" : entryPoint, isIsolated && (hasTestOption || isFileEvent));
    }
    recorder.handleEvent(type, data);
  });
}

module.exports = { installAdapter };
