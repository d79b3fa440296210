// The parts of a Ticket's header that need the browser: local times, copying, and the notice of a change.

// Reveals its child when a live update changes `data-version`.
customElements.define("change-notice", class extends HTMLElement {
  static observedAttributes = ["data-version"];

  attributeChangedCallback(_name, previousVersion) {
    if (previousVersion !== null) this.firstElementChild.hidden = false;
  }
});

customElements.define("local-time", class extends HTMLElement {
  connectedCallback() {
    const date = new Date(1000 * this.dataset.timestamp);
    this.textContent = date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
});

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  getSelection().selectAllChildren(button.previousElementSibling);
  // The clipboard is unavailable over plain HTTP, where the selection lets the user copy.
  const isCopied = await navigator.clipboard?.writeText(button.dataset.copy).then(() => true, () => false);
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});
