// <diff-viewer> shows the files of one diff. It loads them in batches as they approach the viewport.

import { createElement } from "./dom.js";
import { renderFileTree } from "./file_tree.js";
import { readResponse } from "./requests.js";

const BATCH_SIZE = 8;
const RETRY_DELAY_MS = 2000;
const LINE_HEIGHT_PX = 20;
const MAX_ESTIMATED_LINES = 1500;
const wideScreen = matchMedia("(min-width: 761px)");

function estimateHeight(files) {
  const countRows = ({ added, removed }) => (added + removed > MAX_ESTIMATED_LINES ? 0 : added + removed) + 6;
  return files.reduce((height, file) => height + countRows(file) * LINE_HEIGHT_PX, 0);
}

export function getPreferredLayout() {
  return (wideScreen.matches && localStorage.getItem("diff-layout")) || "unified";
}

// Dispatches "files-listed" once, and "file-rendered" on each file's element whenever it is inserted.
export class DiffViewer extends HTMLElement {
  files = null;
  #batches = [];
  #batchLoads = new Map();
  #fileOptions = new Map();
  #layout = "unified";
  #observer = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && this.#loadBatch(target)),
    { rootMargin: "800px" },
  );

  async connectedCallback() {
    if (this.files) return;
    const tree = this.querySelector(".file-tree");
    const list = this.querySelector(".file-list");
    if (tree) {
      this.#layout = getPreferredLayout();
      // A live update requests this URL again, and must get the same commit.
      const url = new URL(location);
      url.searchParams.set("commit", this.dataset.commit);
      history.replaceState(null, "", url);
      addEventListener("hashchange", () => this.revealHash(location.hash));
    }
    this.addEventListener("click", (event) => this.#handleClick(event));
    this.addEventListener("keydown", (event) => this.#moveBetweenLines(event));
    const url = `/api/tickets/${this.dataset.ticket}/files?${this.#buildQuery()}`;
    this.files = await this.#retry(() => readResponse(fetch(url)), list);
    if (tree) renderFileTree(tree, this.files);
    for (let start = 0; start < this.files.length; start += BATCH_SIZE) {
      const batch = createElement("div", { className: "file-batch" });
      batch.dataset.start = start;
      batch.style.minHeight = `${estimateHeight(this.files.slice(start, start + BATCH_SIZE))}px`;
      this.#batches.push(batch);
      this.#observer.observe(batch);
    }
    const emptyMessage = createElement("p", { className: "empty" }, "These commits have the same content.");
    list.replaceChildren(...(this.files.length ? this.#batches : [emptyMessage]));
    this.dispatchEvent(new Event("files-listed", { bubbles: true }));
    if (this.files.length) this.#loadBatch(this.#batches[0]);
    if (tree) this.revealHash(location.hash);
  }

  setLayout(layout) {
    this.#layout = layout;
    this.#batchLoads.clear();
    // Observing again reports the batches that are near the viewport now.
    this.#observer.disconnect();
    for (const batch of this.#batches) this.#observer.observe(batch);
  }

  getFileElement(index) {
    return this.#batches[Math.floor(index / BATCH_SIZE)]?.querySelector(`[data-index="${index}"]`);
  }

  // Renders the file at `index` again, in full if it is large, and with the new lines in `ranges` ("7-9") visible.
  async expandFile(index, ranges = []) {
    this.#fileOptions.set(index, new Set([...(this.#fileOptions.get(index) ?? []), ...ranges]));
    let options;
    let elements;
    // If another expansion starts during the request, only the later response is complete.
    do {
      options = this.#fileOptions.get(index);
      elements = await this.#retry(() => this.#fetchFiles(index, 1, options), this.getFileElement(index));
    } while (options !== this.#fileOptions.get(index));
    this.getFileElement(index).replaceWith(elements[0]);
    this.#announceFile(elements[0]);
  }

  hasExpandedRange(index, range) {
    return this.#fileOptions.get(index)?.has(range) ?? false;
  }

  // Scrolls to the file, and optionally the line, that a hash of the form #file=PATH&line=N&side=old names.
  async revealHash(hash) {
    const { file: path, line, side } = Object.fromEntries(new URLSearchParams(hash.slice(1)));
    const index = this.files.findIndex((file) => file.path === path || file.old_path === path);
    if (index < 0) return;
    await this.#loadBatch(this.#batches[Math.floor(index / BATCH_SIZE)]);
    const selector = `[data-${side === "old" ? "old" : "new"}="${Number(line)}"]`;
    if (Number(line) > 0 && !this.getFileElement(index).querySelector(selector)) {
      await this.expandFile(index, side === "old" ? [] : [`${Number(line)}-${Number(line)}`]);
    }
    const element = this.getFileElement(index);
    const cell = element.querySelector(selector);
    element.open = true;
    (cell ?? element).scrollIntoView({ block: cell ? "center" : "start" });
    (cell?.querySelector("button") ?? element.querySelector("summary")).focus({ preventScroll: true });
  }

  #buildQuery(parameters = {}) {
    return new URLSearchParams({ commit: this.dataset.commit, since: this.dataset.since, ...parameters });
  }

  // Repeats `request` until it succeeds, and shows each failure in `container` meanwhile.
  async #retry(request, container) {
    const notice = createElement("p", { className: "notice bad", role: "alert" });
    for (let delay = RETRY_DELAY_MS; this.isConnected; delay = Math.min(2 * delay, 8 * RETRY_DELAY_MS)) {
      try {
        const result = await request();
        notice.remove();
        return result;
      } catch (error) {
        notice.textContent = `The diff could not be loaded, and will be retried. ${error.message}`;
        container.prepend(notice);
        await new Promise((resolve) => setTimeout(resolve, delay));
      }
    }
    return new Promise(() => {});
  }

  async #fetchFiles(start, count, expandedRanges) {
    const comments = this.hasAttribute("data-comments");
    const query = this.#buildQuery({ start, count, comments, layout: this.#layout, load_large: !!expandedRanges });
    for (const range of expandedRanges ?? []) query.append("expand", range);
    const response = await fetch(`/tickets/${this.dataset.ticket}/diff/files?${query}`);
    if (!response.ok) throw new Error(`The desk returned HTTP ${response.status}.`);
    return [...new DOMParser().parseFromString(await response.text(), "text/html").body.children];
  }

  #loadBatch(batch) {
    if (!this.#batchLoads.has(batch)) this.#batchLoads.set(batch, this.#fillBatch(batch));
    return this.#batchLoads.get(batch);
  }

  async #fillBatch(batch) {
    const layout = this.#layout;
    const start = Number(batch.dataset.start);
    const elements = await this.#retry(() => this.#fetchFiles(start, BATCH_SIZE), batch);
    if (layout !== this.#layout) return this.#loadBatch(batch);
    elements.forEach((element, offset) => (element.open = this.getFileElement(start + offset)?.open ?? true));
    // The browser's scroll anchoring does not apply if the viewport starts inside the batch that is replaced.
    const anchor = batch.nextElementSibling;
    const anchorTop = anchor?.getBoundingClientRect().top;
    const keepsAnchor = anchor?.contains(document.activeElement) && anchorTop < innerHeight;
    batch.replaceChildren(...elements);
    batch.style.minHeight = "";
    elements.forEach((element) => this.#announceFile(element));
    if (keepsAnchor) scrollBy(0, anchor.getBoundingClientRect().top - anchorTop);
    const expandedIndexes = [...this.#fileOptions.keys()].filter((index) => index >= start && index < start + BATCH_SIZE);
    await Promise.all(expandedIndexes.map((index) => this.expandFile(index)));
  }

  #announceFile(element) {
    // A file has one tab stop among its lines, and the arrow keys reach the others.
    const firstChange = element.querySelector(".line-number:not(.same) button");
    if (firstChange) firstChange.tabIndex = 0;
    element.dispatchEvent(new Event("file-rendered", { bubbles: true }));
  }

  async #handleClick({ target }) {
    const link = target.closest(".file-tree a");
    if (link?.hash === location.hash) this.revealHash(link.hash);
    const button = target.closest("[data-expand], [data-load-large]");
    if (!button) return;
    const index = Number(button.closest(".file").dataset.index);
    const range = button.dataset.expand;
    await this.expandFile(index, range ? [range] : []);
    const element = this.getFileElement(index);
    const firstLine = range && element.querySelector(`[data-new="${parseInt(range)}"] button`);
    (firstLine || element.querySelector("summary")).focus({ preventScroll: true });
  }

  #moveBetweenLines(event) {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!offset || !event.target.matches(".line-number button")) return;
    event.preventDefault();
    const buttons = [...this.querySelectorAll(".file[open] .line-number button")];
    buttons[buttons.indexOf(event.target) + offset]?.focus();
  }
}

customElements.define("diff-viewer", DiffViewer);
