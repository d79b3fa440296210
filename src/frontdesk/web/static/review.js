// <review-panel> shows sent and draft comments on the lines of the page's <diff-viewer>, and submits the review.

import { getPreferredLayout } from "./diff_viewer.js";
import { createElement } from "./dom.js";
import { formatLineHash } from "./file_tree.js";
import { refreshPage } from "./live.js";
import { readResponse } from "./requests.js";
import { ReviewDraft } from "./review_draft.js";

const getViewer = () => document.querySelector("diff-viewer");
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// Returns the side of `file` that has the content on which `comment` was written, or undefined.
function findSide(file, comment) {
  const isNew = file.path === comment.path && file.new_blob === comment.blob;
  const isOld = file.old_path === comment.path && file.old_blob === comment.blob;
  return isNew ? "new" : isOld ? "old" : undefined;
}

class ReviewPanel extends HTMLElement {
  static observedAttributes = ["data-review-count"];
  #draft;
  #sentComments = [];

  connectedCallback() {
    if (this.#draft) return;
    this.#draft = new ReviewDraft(`review:${this.dataset.trace}:${this.dataset.author}`);
    document.addEventListener("files-listed", () => this.#renderPanel());
    document.addEventListener("file-rendered", ({ target }) => this.#renderFileComments(target));
    document.addEventListener("click", ({ target }) => target.matches(".line-number button") && this.#addComment(target));
    addEventListener("storage", ({ key }) => key === this.#draft.storageKey && this.#renderAll());
    this.querySelector(".comment-index").addEventListener("toggle", () => this.#renderPanel());
    this.addEventListener("input", ({ target }) => {
      this.#draft.update((draft) => (draft.text = target.value));
      this.#renderPanel();
    });
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submitReview(event.target);
    });
    this.#renderAll();
    if (Number(this.dataset.reviewCount)) this.#loadReviews();
    showLayout(getPreferredLayout());
  }

  attributeChangedCallback() {
    if (this.#draft) this.#loadReviews();
  }

  get #reviewsUrl() {
    return `/api/tickets/${this.dataset.ticket}/reviews`;
  }

  async #loadReviews() {
    const reviews = await readResponse(fetch(this.#reviewsUrl)).catch(() => null);
    if (!reviews) return setTimeout(() => this.#loadReviews(), 5000);
    this.#sentComments = reviews.flatMap(({ author, commit, comments }) =>
      comments.map((comment) => ({ ...comment, author, shownCommit: commit })),
    );
    const hadSubmission = this.#draft.read().submission;
    this.#draft.removeSubmitted(reviews.filter(({ author }) => author === this.dataset.author));
    if (hadSubmission && !this.#draft.read().submission) this.querySelector(".form-error")?.replaceChildren();
    this.#renderAll();
  }

  async #submitReview(form) {
    if (form.ariaBusy) return;
    const errorOutput = form.querySelector(".form-error");
    form.ariaBusy = "true";
    errorOutput.textContent = "";
    try {
      await this.#draft.submit(this.#reviewsUrl, getViewer().dataset.commit);
      await Promise.all([this.#loadReviews(), refreshPage().catch(() => {})]);
    } catch (error) {
      // A live update may already have shown that the review was stored.
      if (error.error || this.#draft.read().submission) errorOutput.textContent = error.message;
    } finally {
      form.ariaBusy = null;
    }
  }

  #listComments() {
    return [...this.#sentComments, ...this.#draft.read().comments];
  }

  #renderAll() {
    const comments = this.#listComments();
    for (const element of getViewer().querySelectorAll(".file")) this.#renderFileComments(element, comments);
    this.#renderPanel();
  }

  #renderPanel() {
    const draft = this.#draft.read();
    const draftComments = draft.comments.filter(({ text }) => text.trim());
    const counts = [
      draftComments.length && formatCount(draftComments.length, "draft comment"),
      this.#sentComments.length && formatCount(this.#sentComments.length, "sent comment"),
    ];
    const index = this.querySelector(".comment-index");
    index.querySelector("[role=status]").textContent = counts.filter(Boolean).join(", ") || "No comments";
    const entries = index.open ? [...draftComments, ...this.#sentComments].map((comment) => this.#createIndexEntry(comment)) : [];
    index.querySelector("ol").replaceChildren(...entries);
    const form = this.querySelector("form");
    if (!form) return;
    if (form.elements.text.value !== draft.text) form.elements.text.value = draft.text;
    form.querySelector("button").textContent = this.#draft.hasContent() ? "Send review" : "Mark as reviewed";
  }

  #createIndexEntry(comment) {
    const file = getViewer().files?.find((file) => findSide(file, comment));
    const label = createElement("code", {}, `${comment.path}:${comment.line}`);
    const hash = formatLineHash(comment.path, comment.line, file ? findSide(file, comment) : comment.side);
    // A comment on other content links to the diff on which it was written.
    const href = file ? hash : `?${new URLSearchParams({ commit: comment.side === "new" ? comment.commit : comment.shownCommit })}${hash}`;
    const entry = createElement("li", { className: "flex-row wrap" }, createElement("a", { className: "link", href }, label));
    entry.append(createElement("span", { className: `pill ${comment.author ? "plain" : "warn"}` }, comment.author ?? "Draft"));
    if (!file) entry.append(createElement("span", { className: "pill plain" }, "Not in this diff"));
    entry.append(createElement("span", { className: "grow truncate", title: comment.text }, comment.text));
    if (!comment.author) entry.append(this.#createDeleteButton(comment));
    return entry;
  }

  #createDeleteButton(comment) {
    const onclick = ({ target }) => {
      let row = target.closest(".comment-row");
      while (row?.matches(".comment-row")) row = row.previousElementSibling;
      this.#draft.deleteComment(comment);
      this.#renderAll();
      (row?.querySelector("button") ?? this.querySelector("summary")).focus();
    };
    return createElement("button", { type: "button", ariaLabel: "Delete comment", onclick }, "Delete");
  }

  // Makes the comment rows of a file equal to its comments. An unchanged row is kept, so that it keeps the focus.
  #renderFileComments(element, allComments = this.#listComments()) {
    const viewer = getViewer();
    const index = Number(element.dataset.index);
    const file = viewer.files[index];
    const staleRows = new Map([...element.querySelectorAll(".comment-row")].map((row) => [row.dataset.key, row]));
    const hiddenRanges = [];
    for (const [position, comment] of allComments.entries()) {
      const side = findSide(file, comment);
      if (!side) continue;
      const key = comment.key ?? `sent-${position}`;
      const field = staleRows.get(key)?.querySelector("textarea");
      if (field && field.value !== comment.text) field.value = comment.text;
      if (staleRows.delete(key)) continue;
      let row = element.querySelector(`[data-${side}="${comment.line}"]`)?.parentElement;
      if (!row) {
        if (side === "new") hiddenRanges.push(`${comment.line}-${comment.line}`);
        continue;
      }
      const columnCount = row.cells.length;
      while (row.nextElementSibling?.matches(".comment-row")) row = row.nextElementSibling;
      row.after(this.#createCommentRow(comment, key, columnCount));
    }
    for (const row of staleRows.values()) row.remove();
    if (hiddenRanges.some((range) => !viewer.hasExpandedRange(index, range))) viewer.expandFile(index, hiddenRanges);
  }

  #createCommentRow(comment, key, colSpan) {
    const card = createElement("div", { className: "card line-comment" });
    if (comment.author) {
      card.append(createElement("b", {}, comment.author), createElement("p", { className: "pre-wrap grow" }, comment.text));
    } else {
      const ariaLabel = `Draft comment on ${comment.path}:${comment.line}`;
      const field = createElement("textarea", { rows: 1, value: comment.text, placeholder: "Comment", ariaLabel });
      field.oninput = () => {
        this.#draft.setCommentText(comment, field.value);
        this.#renderPanel();
      };
      field.onkeydown = (event) => {
        if (event.key !== "Escape" || event.isComposing) return;
        event.stopPropagation();
        let lineRow = row;
        while (lineRow.matches(".comment-row")) lineRow = lineRow.previousElementSibling;
        if (!field.value.trim()) card.querySelector("button").click();
        [...lineRow.querySelectorAll("button")].at(comment.side === "old" ? 0 : -1)?.focus();
      };
      card.append(createElement("span", { className: "pill warn" }, "Draft"), field, this.#createDeleteButton(comment));
    }
    const row = createElement("tr", { className: "comment-row" }, createElement("td", { colSpan }, card));
    row.dataset.key = key;
    return row;
  }

  #addComment(button) {
    const viewer = getViewer();
    const element = button.closest(".file");
    const file = viewer.files[element.dataset.index];
    const numbers = button.parentElement.dataset;
    const location = numbers.new
      ? { side: "new", commit: viewer.dataset.commit, path: file.path, blob: file.new_blob, line: Number(numbers.new) }
      : { side: "old", commit: viewer.dataset.oldCommit, path: file.old_path, blob: file.old_blob, line: Number(numbers.old) };
    const isSameLine = (comment) => ["path", "blob", "line"].every((name) => comment[name] === location[name]);
    const { key } = this.#draft.read().comments.find(isSameLine) ?? this.#draft.addComment({ ...location, shownCommit: viewer.dataset.commit });
    this.#renderFileComments(element);
    element.querySelector(`[data-key="${key}"] textarea`).focus();
  }
}

function showLayout(layout) {
  for (const button of document.querySelectorAll("[data-layout]")) button.ariaPressed = String(button.dataset.layout === layout);
}

document.addEventListener("click", ({ target: { dataset } }) => {
  if (!dataset.layout) return;
  localStorage.setItem("diff-layout", dataset.layout);
  showLayout(dataset.layout);
  getViewer().setLayout(dataset.layout);
});

customElements.define("review-panel", ReviewPanel);
