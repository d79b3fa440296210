// Appends a reporter to Jest's resolved configuration. `--reporters` would replace the project's own.
"use strict";
const Module = require("module");
const { ReportWriter, claimOwnership, loadSelection } = require("./session.cjs");

class JestReporter {
  #writer;
  #fileCount = 0;

  onRunStart() {
    this.#writer = new ReportWriter("jest");
  }

  onTestResult(test, { testFilePath, testResults, testExecError }) {
    const { displayName } = test.context.config;
    const projectTitles = displayName ? [displayName.name ?? displayName] : [];
    this.#fileCount += 1;
    if (testExecError) {
      const outcome = testResults.length ? "failed" : "load_error";
      this.#writer.writeCase(testFilePath, [], outcome, testExecError);
    }
    for (const { ancestorTitles, title, status, failing, failureMessages, duration } of testResults) {
      const outcome = (status === "passed" && !failing) || status === "failed" ? status : "skipped";
      const titles = [...projectTitles, ...ancestorTitles, title];
      this.#writer.writeCase(testFilePath, titles, outcome, failureMessages[0], duration);
    }
  }

  onRunComplete(_contexts, results) {
    this.#writer.finishReport(this.#fileCount >= results.numTotalTestSuites && !results.wasInterrupted);
  }
}

function extendConfigs({ globalConfig, configs, ...otherFields }) {
  const reporters = [...(globalConfig.reporters ?? [["default", {}]]), [__filename, {}]];
  const overrides = { reporters };
  const selection = loadSelection();
  if (selection) {
    const alternatives = [...selection.keysByFile.keys()].map((file) => file.replace(/[^\w/]/g, "\\$&"));
    const unselectedPattern = `^(?${selection.isInverted ? "=" : "!"}(?:${alternatives.join("|")})$)`;
    Object.assign(overrides, { bail: 0, passWithNoTests: true });
    configs = configs.map((config) => ({
      ...config,
      testPathIgnorePatterns: [...config.testPathIgnorePatterns, unselectedPattern],
    }));
  }
  return { ...otherFields, configs, globalConfig: Object.freeze({ ...globalConfig, ...overrides }) };
}

function installAdapter() {
  const originalLoad = Module._load;
  Module._load = function (request, parent) {
    const exports = originalLoad.apply(this, arguments);
    if (request !== "jest-config" || !parent?.filename?.includes("/@jest/core/")) return exports;
    const readConfigs = async (...values) => {
      Module._load = originalLoad;
      claimOwnership();
      return extendConfigs(await exports.readConfigs(...values));
    };
    return Object.create(exports, { readConfigs: { value: readConfigs, enumerable: true } });
  };
}

module.exports = Object.assign(JestReporter, { installAdapter });
