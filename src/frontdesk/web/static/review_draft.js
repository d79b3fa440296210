// The unsent review of one person on one Ticket. It is kept in localStorage, which all tabs share.

import { createId, postJson, readResponse } from "./requests.js";

const toRequestComment = ({ commit, path, line, side, text }) => ({ commit, path, line, side, text });
const serializeComment = (comment) => JSON.stringify(toRequestComment(comment));

// A draft has `text`, `comments`, and `submission`: the body of a request whose result is still unknown.
export class ReviewDraft {
  constructor(storageKey) {
    this.storageKey = storageKey;
  }

  read() {
    return JSON.parse(localStorage.getItem(this.storageKey)) ?? { text: "", comments: [], submission: null };
  }

  update(edit) {
    const draft = this.read();
    edit(draft);
    const isEmpty = !draft.submission && !draft.text && !draft.comments.length;
    if (isEmpty) localStorage.removeItem(this.storageKey);
    else localStorage.setItem(this.storageKey, JSON.stringify(draft));
  }

  hasContent() {
    const { text, comments } = this.read();
    return [text, ...comments.map((comment) => comment.text)].some((value) => value.trim());
  }

  addComment(location) {
    const comment = { ...location, key: createId(), text: "" };
    this.update((draft) => draft.comments.push(comment));
    return comment;
  }

  setCommentText(comment, text) {
    this.update((draft) => {
      // The comment is absent if another tab has sent or deleted it.
      const index = draft.comments.findIndex(({ key }) => key === comment.key);
      draft.comments[index < 0 ? draft.comments.length : index] = { ...comment, text };
    });
  }

  deleteComment(comment) {
    this.update((draft) => (draft.comments = draft.comments.filter(({ key }) => key !== comment.key)));
  }

  // Removes the content of the pending submission if `reviews`, which the server has stored, include it.
  removeSubmitted(reviews) {
    this.update((draft) => {
      const { submission } = draft;
      if (!reviews.some(({ id }) => id === submission?.id)) return;
      const sentComments = new Set(submission.comments.map(serializeComment));
      draft.comments = draft.comments.filter((comment) => !sentComments.has(serializeComment(comment)));
      if (draft.text === submission.text) draft.text = "";
      draft.submission = null;
    });
  }

  // Submits the draft as a review of `commit`. Each comment is sent once, even if an earlier response was lost.
  async submit(url, commit) {
    if (this.read().submission) {
      await this.#postSubmission(url);
      if (!this.hasContent()) return;
    }
    this.update((draft) => {
      const comments = draft.comments.filter(({ text }) => text.trim()).map(toRequestComment);
      draft.submission = { id: createId(), commit, text: draft.text, comments };
    });
    await this.#postSubmission(url);
  }

  async #postSubmission(url) {
    try {
      this.removeSubmitted([await postJson(url, this.read().submission)]);
    } catch (error) {
      // After the desk's own error response, the submission is dropped unless an earlier attempt stored it.
      if (error.error) {
        this.removeSubmitted(await readResponse(fetch(url)));
        this.update((draft) => (draft.submission = null));
      }
      throw error;
    }
  }
}
