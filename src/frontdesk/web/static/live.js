// Keeps a page current. On each server-sent event, the page is fetched again and the DOM is patched,
// which preserves input, focus, scroll position and expanded steps.

const AGE_UNITS = [[86400, "d"], [3600, "h"], [60, "m"]];
const dateTimeFormat = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

export function parsePage(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  updateRelativeTimes(page);
  return page;
}

function updateRelativeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (Date.now() - date) / 1000;
    const [unitSeconds, unit] = AGE_UNITS.find(([unitSeconds]) => seconds >= unitSeconds) ?? [];
    const age = unitSeconds ? Math.floor(seconds / unitSeconds) + unit : "now";
    time.title ||= dateTimeFormat.format(date);
    if (seconds < 30 * 86400 && time.textContent !== age) time.textContent = age;
  }
}

function patchNode(current, updated) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  if (current.matches("[data-preserve], [data-dirty]") || current.isEqualNode(updated)) return;
  const hasStaleDetails = current.dataset.detailsUrl !== updated.dataset.detailsUrl;
  for (const name of new Set([...current.getAttributeNames(), ...updated.getAttributeNames()])) {
    const value = updated.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  patchChildren(current, updated);
  if (hasStaleDetails && current.open) loadDetails(current);
}

// Makes the children of `current` equal those of `updated`, matching by id, or else by position and node name.
function patchChildren(current, updated) {
  const children = [...updated.childNodes];
  const byId = new Map([...current.children].filter((child) => child.id).map((child) => [child.id, child]));
  // The server sends only the newest page of a timeline, so earlier rows that are already loaded are kept.
  const firstSharedRow = current.hasAttribute("data-append-only") && byId.get(updated.querySelector(":scope > [id]")?.id);
  if (firstSharedRow) children.splice(0, children.findIndex((child) => child.id === firstSharedRow.id));
  const updatedIds = new Set(children.map((child) => child.id));
  let cursor = firstSharedRow || current.firstChild;
  const removeAtCursor = () => {
    const removed = cursor;
    cursor = cursor.nextSibling;
    removed.remove();
  };
  for (const child of children) {
    const existing = child.id && byId.get(child.id);
    while (cursor && (cursor.id ? !updatedIds.has(cursor.id) : existing)) removeAtCursor();
    const match = child.id ? existing : cursor && !cursor.id && cursor.nodeName === child.nodeName && cursor;
    if (match && match === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(match || child, cursor);
    if (match) patchNode(match, child);
  }
  while (cursor) removeAtCursor();
}

let latestRequestId = 0;

export async function refreshPage() {
  const requestId = ++latestRequestId;
  const response = await fetch(location.href);
  const page = parsePage(await response.text());
  if (page.querySelector(".sign-in")) return location.reload();
  if (requestId !== latestRequestId || !response.ok) return;
  const root = document.documentElement;
  const isAtBottom = root.scrollTop > 0 && root.scrollHeight - root.scrollTop - root.clientHeight < 40;
  for (const region of document.querySelectorAll("[data-live]")) {
    const updated = page.getElementById(region.id);
    if (updated) patchNode(region, updated);
  }
  document.title = page.title;
  if (isAtBottom && document.querySelector("[data-append-only]")) root.scrollTop = root.scrollHeight;
}

export async function loadDetails(details) {
  const response = await fetch(details.dataset.detailsUrl);
  details.querySelector(".details-body").replaceChildren(...parsePage(await response.text()).querySelector("main").childNodes);
}

export async function loadEarlierSteps(link) {
  const row = link.closest("li");
  const rows = parsePage(await (await fetch(link.href)).text()).getElementById("timeline");
  const next = rows.querySelector("li:has([data-earlier])");
  // Each batch gets its own container, which the browser does not render while it is off screen.
  const batch = Object.assign(document.createElement("li"), { className: "loaded" });
  rows.removeAttribute("id");
  batch.append(rows);
  const anchor = row.nextElementSibling ?? row.parentElement;
  const top = anchor.getBoundingClientRect().top;
  row.replaceWith(...(next ? [next] : []), batch);
  scrollBy(0, anchor.getBoundingClientRect().top - top);
}

let stream;
let reconnectTimer;
let isRefreshing = false;
let isRefreshPending = false;

// Refreshes the page. Calls made during a refresh are coalesced into one more.
export async function requestRefresh() {
  isRefreshPending = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isRefreshPending) {
    isRefreshPending = false;
    await refreshPage().catch(() => showConnection(false));
  }
  isRefreshing = false;
}

function showConnection(isConnected) {
  document.body.dataset.connection = isConnected ? "up" : "down";
}

// A browser allows six connections to one server, so a hidden tab closes its stream.
function connectEventStream() {
  stream?.close();
  clearTimeout(reconnectTimer);
  if (document.hidden || !document.body.dataset.events) return;
  stream = new EventSource(document.body.dataset.events);
  stream.onmessage = () => {
    showConnection(true);
    requestRefresh();
  };
  stream.onerror = () => {
    showConnection(false);
    // The browser stops reconnecting after an error status, such as a proxy's during a restart or a revoked token's.
    if (stream.readyState === EventSource.CLOSED) {
      requestRefresh();
      reconnectTimer = setTimeout(connectEventStream, 2000);
    }
  };
}

updateRelativeTimes(document);
setInterval(() => updateRelativeTimes(document), 30_000);
document.addEventListener("visibilitychange", connectEventStream);
connectEventStream();
