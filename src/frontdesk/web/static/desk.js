// Form submission, search filters and keyboard shortcuts.

import { prepareReset } from "./drafts.js";
import { loadEarlierSteps, refreshPage, requestRefresh, loadDetails } from "./live.js";
import { postIdempotent, postJson } from "./requests.js";

const PAGE_SHORTCUTS = { h: "/", t: "/tickets", i: "/intake", m: "/models", s: "/settings" };

export function showToast(text) {
  const toast = Object.assign(document.createElement("p"), { textContent: text });
  document.getElementById("toasts").append(toast);
  setTimeout(() => toast.remove(), Math.max(3500, 70 * text.length));
}

// The checked boxes that share a name form an array of ids.
function buildJsonBody(form, button) {
  const body = {};
  for (const field of [...form.elements].filter((field) => field.name && field.value !== "")) {
    if (field.matches("[data-id-list]")) body[field.name] = new FormData(form).getAll(field.name).map(Number);
    else body[field.name] = field.type === "number" ? +field.value : field.value;
  }
  if (button?.dataset.textPrefix) body.text = button.dataset.textPrefix + body.text;
  return body;
}

function postForm(form, button) {
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action");
  return (form.hasAttribute("data-idempotent") ? postIdempotent : postJson)(url, buildJsonBody(form, button));
}

async function submitForm(form, button) {
  if (form.ariaBusy) return;
  const errorOutput = form.querySelector(".form-error");
  const resetSentFields = prepareReset(form);
  form.ariaBusy = "true";
  errorOutput.textContent = "";
  try {
    const result = await postForm(form, button);
    form.closest("details.menu")?.removeAttribute("open");
    resetSentFields();
    await refreshPage().catch(() => {});
    const reply = form.hasAttribute("data-show-reply") && (result.message?.reply || (result.spent_limit && `Still blocked. ${result.spent_limit}`));
    showToast(reply || (button?.dataset.successMessage ?? form.dataset.successMessage));
  } catch (error) {
    errorOutput.textContent = error.message;
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.encoding) return;
  event.preventDefault();
  submitForm(event.target, event.submitter);
});

let filterTimer;
document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.hasAttribute("data-filter")) return;
  clearTimeout(filterTimer);
  filterTimer = setTimeout(() => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    requestRefresh();
  }, 120);
});

document.addEventListener("click", (event) => {
  const earlierLink = event.target.closest("[data-earlier]");
  if (earlierLink) {
    event.preventDefault();
    loadEarlierSteps(earlierLink);
  }
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu.contains(event.target);
});

document.addEventListener("toggle", ({ target }) => target.open && target.dataset.detailsUrl && loadDetails(target), true);

function moveFocus(offset) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const index = rows.indexOf(document.activeElement.closest(".selectable")?.querySelector("[data-row]") ?? document.activeElement);
  rows[index < 0 ? 0 : index + offset]?.focus();
}

const KEY_HANDLERS = {
  "/": () => (document.querySelector("[type=search]") ?? location.assign("/tickets#search"))?.focus(),
  c: () => document.querySelector(".composer textarea")?.focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "?": () => document.getElementById("keys").showModal(),
};

let previousKey;
document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input:not([data-id-list], #select-all), textarea, select");
  const hasGoPrefix = previousKey === "g";
  previousKey = field ? null : event.key;
  // While an input method composes, Enter and Escape belong to it.
  if (event.isComposing) return;
  if (event.key === "Escape") {
    field?.blur();
    document.querySelector("details.menu[open]")?.removeAttribute("open");
  } else if (event.metaKey || event.ctrlKey || event.altKey) {
    if (event.key === "Enter") field?.form?.requestSubmit();
  } else if (!field && hasGoPrefix && PAGE_SHORTCUTS[event.key]) {
    location.assign(PAGE_SHORTCUTS[event.key]);
  } else if (!field && KEY_HANDLERS[event.key]) {
    event.preventDefault();
    KEY_HANDLERS[event.key]();
  }
});
