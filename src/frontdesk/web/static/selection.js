// Selects Tickets in the list, to close them together.

const form = document.getElementById("close-tickets");
const selectAll = document.getElementById("select-all");
const listCheckboxes = () => [...document.querySelectorAll("#tickets [data-id-list]:enabled")];
const listSelected = () => listCheckboxes().filter((checkbox) => checkbox.checked);

function updateToolbar() {
  const count = listSelected().length;
  selectAll.checked = count > 0 && count === listCheckboxes().length;
  selectAll.indeterminate = count > 0 && !selectAll.checked;
  form.querySelector("button").disabled = !count;
  if (!count) form.querySelector(".form-error").textContent = "";
  document.getElementById("selected-count").textContent = count ? `${count} selected` : "";
}

let rangeStart;
document.addEventListener("click", ({ target, shiftKey }) => {
  const checkboxes = listCheckboxes();
  if (target === selectAll) {
    for (const checkbox of checkboxes) checkbox.checked = selectAll.checked;
  } else if (checkboxes.includes(target)) {
    if (shiftKey && checkboxes.includes(rangeStart)) {
      const indexes = [checkboxes.indexOf(rangeStart), checkboxes.indexOf(target)];
      for (const checkbox of checkboxes.slice(Math.min(...indexes), Math.max(...indexes) + 1)) checkbox.checked = target.checked;
    }
    rangeStart = target;
  } else return;
  updateToolbar();
});

document.addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  if (ctrlKey || metaKey || altKey || target.matches("input:not([type=checkbox]), select")) return;
  if (key === "x") target.closest(".selectable")?.querySelector("input").click();
  if (key === "e") form.querySelector("button").click();
});

form.addEventListener("submit", (event) => {
  const openCount = listSelected().filter((checkbox) => "open" in checkbox.dataset).length;
  if (openCount && !confirm(`${openCount} of the selected Tickets ${openCount > 1 ? "are" : "is"} still open. Close anyway?`)) {
    event.preventDefault();
    event.stopPropagation();
  }
});
// The `reset` event precedes the reset itself.
form.addEventListener("reset", () => setTimeout(updateToolbar));
new MutationObserver(updateToolbar).observe(document.getElementById("tickets"), { childList: true, subtree: true, attributes: true });
updateToolbar();
