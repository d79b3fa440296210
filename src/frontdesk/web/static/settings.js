// The settings forms. A form sends only its changed fields, each with the value that was loaded, so that the
// server can merge concurrent edits. Errors appear beside their fields, and the input stays.

import { refreshPage } from "./live.js";
import { showToast } from "./desk.js";

const REQUEST_TIMEOUT_MS = 30_000;
const confirmActions = new WeakMap();
let errorCount = 0;

function listFilledRows(field) {
  return [...field.querySelectorAll(".rows > li")].filter((row) => row.querySelector("input").value.trim());
}

function isControlChanged(control) {
  if (control.type === "checkbox") return control.checked !== control.defaultChecked;
  if (control.options) return !control.selectedOptions[0].defaultSelected;
  return control.value !== control.defaultValue;
}

// Returns the value to submit, or undefined if the user has not changed `field`.
function readChangedValue(field) {
  const { kind, base } = field.dataset;
  if (kind === "pool") {
    const routes = listFilledRows(field).map((row) =>
      [row.querySelector("input").value.trim(), row.querySelector("select").value].filter(Boolean).join("#"),
    );
    return JSON.stringify(routes) === JSON.stringify(JSON.parse(base)) ? undefined : routes;
  }
  const controls = [...field.querySelectorAll("[data-value], [data-off]")];
  if (!controls.some(isControlChanged) && !field.hasAttribute("data-conflict")) return undefined;
  const [control, offSwitch] = controls;
  if (kind === "switch") return control.checked;
  if (kind === "choice") return JSON.parse(control.value);
  if (offSwitch?.checked) return "";
  return control.value.trim() || (kind === "list" || kind === "lines" ? "" : null);
}

function serializeForm(form) {
  const body = Object.fromEntries(new FormData(form));
  for (const field of form.querySelectorAll("[data-field]:not([data-kind=property], [data-kind=fixed])")) {
    const key = field.dataset.field;
    const value = readChangedValue(field);
    const secret = field.querySelector("[data-secret]")?.value;
    if (value !== undefined) (body.values ??= {})[key] = value;
    if (secret) (body.secrets ??= {})[key] = secret;
    if (value !== undefined || secret) (body.base ??= {})[key] = JSON.parse(field.dataset.base);
  }
  return body;
}

function clearMessages(form) {
  for (const message of form.querySelectorAll(".field-error")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.ariaInvalid = null;
    control.removeAttribute("aria-errormessage");
  }
  form.querySelector("output").textContent = "";
  form.querySelector(".confirmation").hidden = true;
}

// Shows `message` under its control, and returns that control. Returns null if the form has no such field.
function showFieldError(form, { field: key, index, message }) {
  const field = form.querySelector(`[data-field="${CSS.escape(key)}"]`);
  if (!field) return null;
  const container = (index !== null && listFilledRows(field)[index]) || field.querySelector(".controls");
  const control = container.querySelector("input, select, textarea, button");
  // A message that starts with a word is a sentence. One that starts with a name or a Route keeps its case.
  const text = message.replace(/^is /, "").replace(/^[a-z](?=[a-z]*\b[ ,]|[a-z]*$)/, (letter) => letter.toUpperCase());
  const output = Object.assign(document.createElement("p"), {
    id: `field-error-${++errorCount}`,
    className: "form-error field-error",
    role: "alert",
    textContent: text,
  });
  container.append(output);
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", output.id);
  field.closest("details")?.setAttribute("open", "");
  return control;
}

function showErrors(form, { error, fields = [], current = {} }) {
  for (const [key, value] of Object.entries(current)) {
    // The user has now seen the other value, so the next submission replaces it.
    const field = form.querySelector(`[data-field="${CSS.escape(key)}"]`);
    if (field) Object.assign(field.dataset, { base: JSON.stringify(value), conflict: "" });
    else form.elements[key].value = value;
  }
  const unplaced = fields.filter((item) => !showFieldError(form, item));
  const messages = unplaced.map((item) => [item.field, item.message].filter(Boolean).join(": "));
  const output = form.querySelector("output");
  output.textContent = fields.length ? messages.join(" ") : error;
  const control = form.querySelector("[aria-invalid]");
  control?.focus({ preventScroll: true });
  (control ?? output).scrollIntoView({ block: control ? "center" : "nearest" });
}

function askForConfirmation(form, warnings, action) {
  const panel = form.querySelector(".confirmation");
  const items = warnings.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  panel.querySelector("ul").replaceChildren(...items);
  panel.hidden = false;
  panel.focus();
  confirmActions.set(form, action);
}

async function sendRequest(method, url, body) {
  try {
    const response = await fetch(url, {
      method,
      headers: { "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    const result = await response.json().catch(() => ({ error: `The desk returned HTTP ${response.status}.` }));
    return response.ok ? null : result;
  } catch {
    return { error: "The desk cannot be reached. What you typed is still here, and saving again is safe." };
  }
}

// `send` takes a confirmation, and resolves to the problem that the server reported, or to null.
async function runFormAction(form, send, successMessage, confirmation) {
  if (form.inert) return;
  const focusedElement = document.activeElement;
  clearMessages(form);
  form.dataset.dirty = "";
  // Text that was typed during the request would be lost when the form is reset.
  form.inert = true;
  form.ariaBusy = "true";
  const problem = await send(confirmation);
  if (!problem) {
    delete form.dataset.dirty;
    for (const input of form.querySelectorAll("[data-secret], [type=password]")) input.value = "";
    // If the page cannot be refreshed, its defaults are the old values.
    await refreshPage().then(() => form.reset(), () => {});
    showToast(successMessage);
  }
  form.inert = false;
  form.ariaBusy = null;
  (focusedElement.checkVisibility() ? focusedElement : form.querySelector(".submit")).focus({ preventScroll: true });
  if (problem?.confirmation) {
    askForConfirmation(form, problem.warnings, () => runFormAction(form, send, successMessage, problem.confirmation));
  } else if (problem) {
    showErrors(form, problem);
  }
}

function markChanged(form) {
  form.dataset.dirty = "";
  // The warnings were about the previous input.
  form.querySelector(".confirmation").hidden = true;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.method) return;
  event.preventDefault();
  const body = serializeForm(form);
  const send = (confirm) => sendRequest(form.dataset.method, form.getAttribute("action"), { ...body, confirm });
  runFormAction(form, send, form.dataset.successMessage);
});

document.addEventListener("input", ({ target }) => {
  if (!target.form?.dataset.method) return;
  markChanged(target.form);
  const offSwitch = target.matches("[data-value]") && target.closest(".controls").querySelector("[data-off]");
  if (offSwitch) offSwitch.checked = false;
  const defaults = target.selectedOptions?.[0].dataset.defaults;
  for (const [name, value] of Object.entries(JSON.parse(defaults ?? "{}"))) target.form.elements[name].value = value;
});

const ROW_ACTIONS = {
  add(field) {
    field.querySelector("ol").append(field.querySelector("template").content.cloneNode(true));
    field.querySelector("ol > li:last-child input").focus();
  },
  remove(field, row) {
    row.remove();
    field.querySelector("[data-row-action=add]").focus();
  },
  up: (_, row) => row.previousElementSibling && row.after(row.previousElementSibling),
  down: (_, row) => row.nextElementSibling && row.before(row.nextElementSibling),
};

function askToRemoveEntry(form, version) {
  const send = (confirm = "") =>
    sendRequest("DELETE", `${form.getAttribute("action")}?${new URLSearchParams({ version, confirm })}`);
  clearMessages(form);
  askForConfirmation(form, [`${form.dataset.name} will be removed.`], () => runFormAction(form, send, "Removed"));
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("form[data-method] button[type=button]");
  if (!button) return;
  const { form, dataset } = button;
  if (dataset.rowAction) {
    markChanged(form);
    ROW_ACTIONS[dataset.rowAction](button.closest("[data-field]"), button.closest("li"));
  } else if ("remove" in dataset) {
    askToRemoveEntry(form, dataset.remove);
  } else if ("confirm" in dataset) {
    confirmActions.get(form)();
  } else {
    clearMessages(form);
    form.querySelector(".submit").focus();
  }
});

// A refresh removes a finished step or a removed entry, and with it the focus.
new MutationObserver((records) => {
  const isFormRemoved = records.some(({ removedNodes }) => [...removedNodes].some((node) => node.matches?.("details, form")));
  if (!isFormRemoved || document.activeElement !== document.body) return;
  (document.querySelector("[aria-current=step]") ?? document.querySelector("#tabs [aria-current]"))?.focus();
}).observe(document.getElementById("settings"), { childList: true, subtree: true });

addEventListener("beforeunload", (event) => document.querySelector("form[data-dirty]") && event.preventDefault());
