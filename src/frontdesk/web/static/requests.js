// JSON requests to the API, with idempotency keys.

export async function readResponse(responsePromise) {
  const unreachableError = new Error("The desk cannot be reached. What you typed is still here.");
  const response = await responsePromise.catch(() => Promise.reject(unreachableError));
  const result = await response.json().catch(() => {
    throw response.ok ? unreachableError : new Error(`The desk returned HTTP ${response.status}.`);
  });
  if (!response.ok) throw Object.assign(new Error(result.error), result);
  return result;
}

export function postJson(url, body) {
  const headers = { "Content-Type": "application/json" };
  return readResponse(fetch(url, { method: "POST", headers, body: JSON.stringify(body) }));
}

// crypto.randomUUID is unavailable over plain HTTP.
export const createId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// Adds the idempotency key `id` to `body`. Until a request succeeds, the same `body` gets the same key, also after a
// reload, so a retry after a lost response has no second effect.
export async function postIdempotent(url, body) {
  const storageKey = `idempotency-key:${url}`;
  const content = JSON.stringify(body);
  const previous = JSON.parse(sessionStorage.getItem(storageKey));
  const id = previous?.content === content ? previous.id : createId();
  sessionStorage.setItem(storageKey, JSON.stringify({ content, id }));
  const result = await postJson(url, { ...body, id });
  sessionStorage.removeItem(storageKey);
  return result;
}
