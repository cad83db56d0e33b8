// The pages work without this. It keeps a running one up to date, and filters artifacts.
"use strict";

const PAUSE_MS = 1000;
const PATIENCE_MS = 10000;
// A page that has this many lines of a log gets no more, and links to the rest.
const MOST_LINES = 30000;

const log = document.getElementById("log");
const openedFamilies = new Set();
// A reader who has paged back to earlier lines gets no new ones.
let followsLog = log !== null && log.dataset.last === log.dataset.total;
let lastAnswer = new Date();

function filterArtifacts() {
  const words = (document.getElementById("artifact-filter")?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  for (const artifact of document.querySelectorAll(".artifact")) {
    artifact.hidden = !words.every((word) => artifact.dataset.name.toLowerCase().includes(word));
  }
  for (const family of document.querySelectorAll(".family")) {
    family.hidden = !family.querySelector(".artifact:not([hidden])");
    family.open = words.length > 0 || openedFamilies.has(family.id);
  }
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  }
}

// A link or a button that now does something else is another one, and must not get the key meant for the old one.
function isSameNode(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return false;
  if (old.nodeName === "A") return old.getAttribute("href") === fresh.getAttribute("href");
  return old.nodeName !== "BUTTON" || old.textContent === fresh.textContent;
}

// Changes only what differs, and so keeps what the reader has selected, opened, scrolled to and focused.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "hidden") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next && isSameNode(next, child) ? next : null;
    if (!match && child.id) match = [...old.children].find((each) => isSameNode(each, child));
    if (match && match !== next && !(next?.compareDocumentPosition(match) & Node.DOCUMENT_POSITION_FOLLOWING)) match = null;
    if (match) {
      while (next !== match) next = removeAndAdvance(next);
      next = match.nextSibling;
      update(match, child);
    } else {
      old.insertBefore(child, next);
      if (next && !next.id && !child.id && next.nodeName === child.nodeName) next = removeAndAdvance(next);
    }
  }
  while (next) next = removeAndAdvance(next);
}

function removeAndAdvance(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

// Adds the lines and folds that a part of the log lacks. Nothing that is there moves or closes.
function appendLines(shown, fresh) {
  for (const child of [...fresh.children]) {
    const known = child.id && document.getElementById(child.id);
    if (known?.nodeName === "DETAILS") {
      appendLines(known, child);
    } else if (!known && child.nodeName !== "SUMMARY") {
      if (child.classList.contains("step")) child.open = true;
      shown.append(child);
    }
  }
}

// Returns whether the log has further lines already.
function extendLog(page) {
  const fresh = page.getElementById("log");
  if (followsLog) {
    appendLines(log, fresh);
    log.dataset.last = fresh.dataset.last;
    followsLog = log.dataset.last - log.dataset.first < MOST_LINES;
  }
  for (const result of page.getElementById("step-results").content.children) {
    const shown = document.getElementById(result.dataset.for);
    if (shown && shown.innerHTML !== result.innerHTML) shown.innerHTML = result.innerHTML;
  }
  const later = document.getElementById("later");
  const hasMore = Number(log.dataset.last) < Number(fresh.dataset.total);
  later.hidden = followsLog || !hasMore;
  const link = new URL(later.firstElementChild.href);
  link.searchParams.set("from", Number(log.dataset.last) + 1);
  later.firstElementChild.href = link;
  return followsLog && hasMore;
}

// Returns how long to wait before asking again, or null once nothing more will change.
function show(page) {
  const wasAtEnd = scrollY > 0 && innerHeight + scrollY >= document.documentElement.scrollHeight - 40;
  const logTop = log?.getBoundingClientRect().top;
  document.getElementById("offline").hidden = true;
  showLocalTimes(page);
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old) update(old, fresh);
  }
  filterArtifacts();
  const isBehind = log !== null && extendLog(page);
  if (log && wasAtEnd && getSelection().isCollapsed) scrollTo(0, document.documentElement.scrollHeight);
  else if (log && scrollY > 0) scrollBy(0, log.getBoundingClientRect().top - logTop);
  if (isBehind) return 0;
  return page.body.hasAttribute("data-refresh") ? PAUSE_MS : null;
}

function showThatServerIsAway() {
  const notice = document.getElementById("offline");
  notice.textContent = `The server does not answer. This page is as of ${lastAnswer.toLocaleTimeString()}.`;
  notice.hidden = false;
  for (const status of document.querySelectorAll(".status.running, .status.cancelling")) {
    status.textContent = "? unknown";
  }
}

async function refresh() {
  let pause = PAUSE_MS;
  if (!document.hidden) {
    const address = log ? `${log.dataset.address}follow=${Number(log.dataset.last) + 1}` : location.href;
    const text = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => (response.ok ? response.text() : null))
      .catch(() => null);
    if (text === null) {
      showThatServerIsAway();
    } else {
      lastAnswer = new Date();
      pause = show(new DOMParser().parseFromString(text, "text/html"));
    }
  }
  if (pause !== null) setTimeout(refresh, pause);
}

document.addEventListener("click", (event) => {
  const family = event.target.closest(".family > summary")?.parentElement;
  if (family?.open) openedFamilies.delete(family.id);
  else if (family) openedFamilies.add(family.id);
});
document.getElementById("artifact-filter")?.addEventListener("input", filterArtifacts);
showLocalTimes(document);
document.querySelector("#matches [aria-current]")?.parentElement.scrollIntoView({ block: "nearest" });
if (scrollY === 0 || location.hash) document.querySelector(".line.wanted")?.scrollIntoView({ block: "center" });
if (document.body.hasAttribute("data-refresh")) setTimeout(refresh, PAUSE_MS);
