// Shows a browser notification when a Ticket comes to need a person.
//
// The tab that holds a Web Lock listens for all tabs, also while it is hidden. The cursor of the last response is in
// localStorage, so a reload, a reconnect or another tab repeats nothing and misses nothing. Without a cursor,
// notifications are off.

import { readResponse } from "./requests.js";

const CURSOR_KEY = "notification-cursor";
const MAX_SEPARATE_NOTIFICATIONS = 3;
const RECONNECT_DELAY_MS = 2000;
const NEED_LABELS = { answer: "needs your answer", approval: "needs your approval", budget: "needs more budget" };

const isSupported = "Notification" in window && "locks" in navigator;
const isEnabled = () => isSupported && Notification.permission === "granted" && CURSOR_KEY in localStorage;
const toggle = document.getElementById("notify");

function showNotification(title, body, url, tag) {
  new Notification(title, { body, tag }).onclick = ({ target }) => {
    target.close();
    // A new tab leaves this page and its drafts as they are.
    open(url);
  };
}

async function notifyOfNewTickets() {
  if (!isEnabled()) return;
  const { cursor, tickets } = await readResponse(fetch(`/api/notifications?after=${localStorage[CURSOR_KEY]}`));
  if (!isEnabled()) return;
  localStorage[CURSOR_KEY] = cursor;
  if (tickets.length > MAX_SEPARATE_NOTIFICATIONS) {
    const ids = tickets.map(({ id }) => `#${id}`).join(", ");
    return showNotification(`${tickets.length} Tickets need you`, ids, "/#needs", `tickets-${cursor}`);
  }
  for (const { id, need, title, summary } of tickets) {
    showNotification(`#${id} ${NEED_LABELS[need] ?? "needs you"}`, `${title}\n${summary}`, `/tickets/${id}`, `ticket-${id}-${cursor}`);
  }
}

let stream;
let reconnectTimer;
let lastCheck = Promise.resolve();
let isLeader = false;

function updateStream() {
  stream?.close();
  clearTimeout(reconnectTimer);
  if (!isLeader || !isEnabled()) return;
  stream = new EventSource("/events/stages");
  // Checks run one at a time, so that each uses the cursor of the previous one. The next event retries a failed check.
  stream.onmessage = () => (lastCheck = lastCheck.then(notifyOfNewTickets).catch(console.warn));
  stream.onerror = () => {
    if (stream.readyState === EventSource.CLOSED) reconnectTimer = setTimeout(updateStream, RECONNECT_DELAY_MS);
  };
}

let hasRequestedLock = false;

function applyPreference() {
  toggle?.setAttribute("aria-pressed", isEnabled());
  updateStream();
  if (hasRequestedLock || !isEnabled()) return;
  hasRequestedLock = true;
  navigator.locks.request("notifications", () => {
    isLeader = true;
    updateStream();
    // The lock is held until the page is unloaded.
    return new Promise(() => {});
  });
}

async function toggleNotifications() {
  if (isEnabled()) return localStorage.removeItem(CURSOR_KEY);
  if (!isSupported) throw new Error("Notifications need HTTPS or localhost, and a desktop browser.");
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("The browser blocks notifications from this site. Allow them in its site settings.");
  }
  localStorage[CURSOR_KEY] = (await readResponse(fetch("/api/notifications"))).cursor;
}

toggle?.addEventListener("click", async () => {
  const errorOutput = document.getElementById("notify-error");
  errorOutput.textContent = "";
  await toggleNotifications().catch((error) => (errorOutput.textContent = error.message));
  applyPreference();
});
addEventListener("storage", ({ key, oldValue, newValue }) => {
  if (key === null || (key === CURSOR_KEY && !(oldValue && newValue))) applyPreference();
});
applyPreference();
