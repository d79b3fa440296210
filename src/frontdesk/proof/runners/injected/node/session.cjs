// Report ownership, test selection and record output, shared by the Node.js adapters. Requires Node.js 18.
"use strict";
// Destructured at startup, so that a test's mock of `fs` has no effect here.
const { existsSync, openSync, readFileSync, writeSync } = require("fs");
const path = require("path");
const { stripVTControlCharacters } = require("util");

const RUN_DIRECTORY = process.env.FRONTDESK_RUNNER_DIRECTORY;
const CHECKOUT_PREFIX = "/checkout/";
const MAX_MESSAGE_CHARACTERS = 2000;
const MAX_STACK_TRACE_CHARACTERS = 8000;

function isNestedRun() {
  return Boolean(process.env.FRONTDESK_RUNNER_OWNER);
}

/** Makes runners in descendant processes count as nested. */
function claimOwnership() {
  process.env.FRONTDESK_RUNNER_OWNER = String(process.pid);
}

function getRelativePath(file) {
  return file.startsWith(CHECKOUT_PREFIX) ? file.slice(CHECKOUT_PREFIX.length) : file;
}

/** The tests that selection.json names or, with `isInverted`, all other tests. Paths are absolute. */
class Selection {
  /** `casesByFile` maps each file to its `[suite, name]` pairs, or to null for all its tests. */
  constructor(casesByFile, isInverted) {
    const entries = Object.entries(casesByFile).map(([file, cases]) => [
      path.resolve(CHECKOUT_PREFIX, file),
      cases && new Set(cases.map((pair) => JSON.stringify(pair))),
    ]);
    this.keysByFile = new Map(entries);
    this.isInverted = isInverted;
  }

  /** Returns whether a runner that selects by file runs `file`. */
  hasFile(file) {
    return this.keysByFile.has(file) !== this.isInverted;
  }

  hasCase(file, titles) {
    const keys = this.keysByFile.get(file);
    const key = JSON.stringify([titles.slice(0, -1).join(" > "), getCaseName(titles)]);
    return (keys === null || Boolean(keys?.has(key))) !== this.isInverted;
  }
}

/** Returns the `Selection`, or undefined if every test is to run. */
function loadSelection() {
  const file = path.join(RUN_DIRECTORY, "selection.json");
  if (!existsSync(file)) return undefined;
  const isInverted = existsSync(path.join(RUN_DIRECTORY, "selection-is-inverted"));
  return new Selection(JSON.parse(readFileSync(file, "utf8")), isInverted);
}

function getCaseName(titles) {
  return titles.length ? String(titles.at(-1)) || "<anonymous>" : "";
}

/** `error` is an error object, or the text of one with its stack trace. */
function formatStackTrace(error) {
  try {
    return stripVTControlCharacters(String(error?.stack ?? error ?? "").slice(0, MAX_STACK_TRACE_CHARACTERS));
  } catch {
    return "";
  }
}

function formatError(error) {
  try {
    const text = error?.message ? `${error.name ?? "Error"}: ${error.message}` : String(error ?? "");
    return stripVTControlCharacters(text.slice(0, MAX_MESSAGE_CHARACTERS)).split(/\n\s+at /)[0];
  } catch {
    return "The error cannot be formatted.";
  }
}

/** Replaces unpaired surrogates, which are invalid in UTF-8 JSON. */
function encodeValue(_key, value) {
  return typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
}

function openOutputFile() {
  const directory = path.join(RUN_DIRECTORY, "output");
  // If the command emptied /tmp, its tests must still run, and the report is incomplete.
  return openSync(existsSync(directory) ? `${directory}/${Date.now()}000-${process.pid}.jsonl` : "/dev/null", "a");
}

/** Writes records synchronously, so that they survive `process.exit` and SIGKILL. */
class RecordWriter {
  #descriptor = openOutputFile();

  writeRecord(record) {
    try {
      writeSync(this.#descriptor, JSON.stringify(record, encodeValue) + "\n");
    } catch {
      // A test closed the descriptor. The report stays incomplete.
    }
  }
}

class ReportWriter extends RecordWriter {
  constructor(runner) {
    super();
    this.writeRecord({ type: "start", runner });
  }

  /** `titles` lists the enclosing suites and then the test's name. It is empty for all of `file`. */
  writeCase(file, titles, outcome, error, milliseconds) {
    this.#writeResult(file, titles.slice(0, -1), getCaseName(titles), outcome, error, milliseconds);
  }

  /** Writes the failure of the hook or suite that `titles` identifies. It has no result when it passes. */
  writeHookFailure(file, titles, error) {
    this.#writeResult(file, titles, "", "failed", error);
  }

  #writeResult(file, suiteTitles, name, outcome, error, milliseconds) {
    this.writeRecord({
      type: "case",
      file: getRelativePath(file ?? ""),
      suite: suiteTitles.join(" > "),
      name,
      outcome,
      message: formatError(error),
      seconds: milliseconds / 1000 || 0,
      stack_trace: formatStackTrace(error),
    });
  }

  finishReport(isComplete) {
    this.writeRecord({ type: "end", is_complete: Boolean(isComplete) });
  }
}

module.exports = {
  CHECKOUT_PREFIX,
  RUN_DIRECTORY,
  RecordWriter,
  ReportWriter,
  claimOwnership,
  isNestedRun,
  loadSelection,
};
