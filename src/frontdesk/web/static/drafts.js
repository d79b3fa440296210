// Keeps the text of each `textarea[data-draft]` across navigation. The attribute's value identifies the draft.

const restoredFields = new WeakSet();

export function saveDraft(field) {
  const key = `draft:${field.dataset.draft}`;
  if (field.value) sessionStorage.setItem(key, field.value);
  else sessionStorage.removeItem(key);
}

function restoreDrafts() {
  for (const field of document.querySelectorAll("textarea[data-draft]")) {
    if (!restoredFields.has(field)) field.value ||= sessionStorage.getItem(`draft:${field.dataset.draft}`) ?? "";
    restoredFields.add(field);
  }
}

// Returns a function that resets `form` once it is submitted, but keeps the text that was typed after this call.
export function prepareReset(form) {
  const sentTexts = new Map([...form.querySelectorAll("textarea, input:not([type])")].map((field) => [field, field.value]));
  return () => {
    const currentTexts = new Map([...sentTexts.keys()].map((field) => [field, field.value]));
    form.reset();
    for (const [field, text] of currentTexts) {
      const sentText = sentTexts.get(field);
      if (text !== sentText) field.value = text.startsWith(sentText) ? text.slice(sentText.length).trimStart() : text;
      if (field.dataset.draft) saveDraft(field);
    }
  };
}

document.addEventListener("input", ({ target }) => target.dataset.draft && saveDraft(target));
// A live update can add a form.
new MutationObserver(restoreDrafts).observe(document.body, { childList: true, subtree: true });
restoreDrafts();
