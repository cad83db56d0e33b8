// The pages work without this. It keeps a running one up to date, and filters artifacts.
"use strict";

const PAUSE_MS = 1000;
const chosenFolds = new Map();
const shown = new Map();

function filterArtifacts() {
  const words = (document.getElementById("artifact-filter")?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  for (const artifact of document.querySelectorAll(".artifact")) {
    artifact.hidden = !words.every((word) => artifact.dataset.name.toLowerCase().includes(word));
  }
  for (const family of document.querySelectorAll(".family")) {
    family.hidden = !family.querySelector(".artifact:not([hidden])");
    family.open = words.length > 0 || chosenFolds.get(family.id) === true;
  }
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  }
}

// Keeps what the reader has opened, scrolled to and focused.
function replace(old, fresh) {
  const focusable = (root) => [...root.querySelectorAll("a[href], button, summary")];
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const place = focusable(old).indexOf(focused);
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  old.replaceWith(fresh);
  for (const fold of fresh.querySelectorAll("details[id]")) fold.open = chosenFolds.get(fold.id) ?? fold.open;
  fresh.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  showLocalTimes(fresh);
  if (!focused) return;
  const candidates = focusable(fresh);
  const same = focused.href ? candidates.find((each) => each.href === focused.href) : candidates[place];
  // A button that now does something else must not get the key that was meant for the old one.
  if (same && (same.tagName !== "BUTTON" || same.textContent === focused.textContent)) same.focus({ preventScroll: true });
}

async function refresh() {
  let isLive = true;
  try {
    const response = document.hidden || !getSelection().isCollapsed ? null : await fetch(location.href);
    if (response?.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const wasAtEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 40;
      for (const fresh of page.querySelectorAll("[data-live]")) {
        const old = document.getElementById(fresh.id);
        if (old && shown.get(fresh.id) !== fresh.innerHTML && !old.querySelector(":active")) {
          shown.set(fresh.id, fresh.innerHTML);
          replace(old, fresh);
        }
      }
      filterArtifacts();
      if (wasAtEnd && document.getElementById("log")) scrollTo(0, document.body.scrollHeight);
      isLive = page.body.hasAttribute("data-refresh") || document.querySelector("main :active") !== null;
    }
  } catch {
    // The server is away. It may come back.
  }
  if (isLive) setTimeout(refresh, PAUSE_MS);
}

document.addEventListener("click", (event) => {
  const fold = event.target.closest("a") ? null : event.target.closest("summary")?.parentElement;
  if (fold?.id) chosenFolds.set(fold.id, !fold.open);
});
document.getElementById("artifact-filter")?.addEventListener("input", filterArtifacts);
for (const part of document.querySelectorAll("[data-live]")) shown.set(part.id, part.innerHTML);
showLocalTimes(document);
if (document.body.hasAttribute("data-refresh")) setTimeout(refresh, PAUSE_MS);
