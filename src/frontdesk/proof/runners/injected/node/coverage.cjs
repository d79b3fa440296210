// Measures the requested lines with V8's coverage. Transformed code needs a source map.
"use strict";
const { existsSync, readFileSync } = require("fs");
const { SourceMap } = require("module");
const { pathToFileURL } = require("url");
const vm = require("vm");
const { CHECKOUT_PREFIX, RUN_DIRECTORY, RecordWriter } = require("./session.cjs");

// Block counters slow hot code down several times, so a run of all tests records only which functions were called.
const HAS_BLOCK_COUNTERS = existsSync(`${RUN_DIRECTORY}/selection.json`);
const NON_EXECUTABLE_LINE = /^\s*(\/\/.*|\/?\*.*|[\])}{;,\s]*|(\}\s*)?else\s*(\{\s*)?)$/;
const COVERAGE_OPTION = /^--(experimental-test-|collect-?)?coverage(\.enabled)?(=true)?$/i;
const INLINE_SOURCE_MAP = /^\/\/# sourceMappingURL=data:application\/json;[^,]*base64,([\w+/=]+)/m;

/** Returns the requested files by the names that V8 may give to their scripts. */
function loadTargets() {
  const file = `${RUN_DIRECTORY}/coverage.tsv`;
  const rows = existsSync(file) ? readFileSync(file, "utf8").split("\n") : [];
  const targets = new Map();
  for (const [lines, path] of rows.map((row) => row.split("\t"))) {
    if (!/\.[cm]?[jt]sx?$/.test(path)) continue;
    const target = { path, lines: new Set(lines.split(",").map(Number)) };
    targets.set(CHECKOUT_PREFIX + path, target).set(pathToFileURL(CHECKOUT_PREFIX + path).href, target);
  }
  return targets;
}

function findSourceMap(code, path) {
  const match = INLINE_SOURCE_MAP.exec(code);
  if (match) return JSON.parse(Buffer.from(match[1], "base64").toString());
  // Vitest 5 keeps source maps outside the code.
  return globalThis.__vitest_worker__?.evaluatedModules?.getModuleSourceMapById(path)?.map;
}

/** Returns a function from a 0-based position in `code` to a 0-based line of `source`, or undefined. */
function createLineMapper(code, source, url, path) {
  // A module wrapper preserves line numbers. So does type stripping, which appends this comment.
  const sourceOffset = code.indexOf(source);
  if (sourceOffset >= 0 && !code.slice(0, sourceOffset).includes("\n")) return (line) => line;
  if (code.length === `${source}\n\n//# sourceURL=${url}`.length) return (line) => line;
  const payload = findSourceMap(code, path);
  if (!payload) return undefined;
  const sourceMap = new SourceMap(payload);
  return (line, column) => {
    const entry = sourceMap.findEntry(line, column);
    return entry.generatedLine === line ? entry.originalLine : undefined;
  };
}

/** Returns the coverage record of `target` for `script`, whose text is `code`, or undefined if it is unknown. */
function buildRecord(script, code, target) {
  const source = readFileSync(CHECKOUT_PREFIX + target.path, "utf8");
  const getSourceLine = createLineMapper(code, source, script.url, CHECKOUT_PREFIX + target.path);
  if (!getSourceLine) return undefined;
  const isExecuted = new Uint8Array(code.length);
  // V8 lists an enclosing range before the ranges that it contains.
  for (const { count, startOffset, endOffset } of script.functions.flatMap((entry) => entry.ranges)) {
    isExecuted.fill(count ? 1 : 0, startOffset, endOffset);
  }
  const sourceLines = source.split("\n");
  const isExecutedByLine = new Map();
  let offset = 0;
  code.split("\n").forEach((text, index) => {
    // The last token decides, so that a one-line function counts only if it was called.
    let column = text.length - 1;
    while (column >= 0 && /[\s;,{}()]/.test(text[column])) column -= 1;
    const line = column < 0 ? NaN : getSourceLine(index, column) + 1;
    if (target.lines.has(line) && !NON_EXECUTABLE_LINE.test(sourceLines[line - 1] ?? "")) {
      isExecutedByLine.set(line, isExecutedByLine.get(line) !== false && isExecuted[offset + column] === 1);
    }
    offset += text.length + 1;
  });
  const executable = [...isExecutedByLine.keys()];
  const executed = executable.filter((line) => isExecutedByLine.get(line));
  return { type: "coverage", file: target.path, executable, executed, is_approximate: !HAS_BLOCK_COUNTERS };
}

class CoverageCollector {
  #session = new (require("inspector").Session)();
  #targets;
  #writer;

  constructor(targets) {
    this.#targets = targets;
    this.#session.connect();
    this.#sendCommand("Profiler.enable");
  }

  startCounters() {
    this.#sendCommand("Profiler.startPreciseCoverage", { callCount: false, detailed: HAS_BLOCK_COUNTERS });
  }

  /** Writes the coverage since `startCounters`, and lets V8 release the scripts that it has measured. */
  flushCounters() {
    try {
      const { result } = this.#sendCommand("Profiler.takePreciseCoverage");
      for (const script of result.filter(({ url }) => this.#targets.has(url))) {
        this.#sendCommand("Debugger.enable");
        const { scriptSource } = this.#sendCommand("Debugger.getScriptSource", { scriptId: script.scriptId });
        const record = buildRecord(script, scriptSource, this.#targets.get(script.url));
        if (record) (this.#writer ??= new RecordWriter()).writeRecord(record);
      }
    } catch {
      // The coverage stays unknown.
    }
    this.#sendCommand("Debugger.disable");
    this.#sendCommand("Profiler.stopPreciseCoverage");
  }

  /** A session on the same thread responds synchronously. */
  #sendCommand(method, parameters) {
    let response;
    this.#session.post(method, parameters, (_error, result) => (response = result));
    return response;
  }
}

function startCoverage(packageName) {
  const targets = loadTargets();
  const options = [...process.execArgv, ...process.argv.slice(2)];
  // V8 has one set of counters, so a second reader would corrupt the project's own coverage report.
  if (options.some((option) => COVERAGE_OPTION.test(option))) process.env.FRONTDESK_RUNNER_NO_V8_COVERAGE = "1";
  if (!targets.size || process.env.NODE_V8_COVERAGE || process.env.FRONTDESK_RUNNER_NO_V8_COVERAGE) return;
  const isVitest = packageName === "vitest" || packageName === "tinypool";
  // The main process of Vitest runs no test.
  if (isVitest && !process.send) return;
  const collector = new CoverageCollector(targets);
  collector.startCounters();
  process.on("exit", () => collector.flushCounters());
  if (isVitest) {
    process.once("SIGTERM", () => {
      collector.flushCounters();
      process.kill(process.pid, "SIGTERM");
    });
  } else if (packageName?.startsWith("jest")) {
    // Jest creates a context for each test file, which the counters would otherwise keep in memory.
    const originalCreateContext = vm.createContext;
    vm.createContext = (...values) => {
      collector.flushCounters();
      collector.startCounters();
      return originalCreateContext(...values);
    };
  }
}

module.exports = { startCoverage };
