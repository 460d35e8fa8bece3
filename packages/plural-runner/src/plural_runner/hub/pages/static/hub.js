// Every page works without this. It keeps live regions current, and saves a few keystrokes.
"use strict";

const PAUSE_MS = 2000;
const liveRegions = () => [...document.querySelectorAll("[data-live]")];
// Each region as the hub last sent it, since opening a fold changes what is on the page.
const sent = new Map(liveRegions().map((region) => [region.id, region.outerHTML]));

function replaceKeepingPlace(region, fresh) {
  const stops = (root) => [...root.querySelectorAll("a, summary, [tabindex]")];
  const focused = stops(region).indexOf(document.activeElement);
  const href = document.activeElement.getAttribute("href");
  const pairs = (selector) => {
    const now = fresh.querySelectorAll(selector);
    return [...region.querySelectorAll(selector)].slice(0, now.length).map((old, n) => [old, now[n]]);
  };
  for (const [old, now] of pairs("details")) now.open = old.open;
  const scrolled = pairs(".scroll").map(([old, now]) => [now, old.scrollLeft]);
  region.replaceWith(fresh);
  for (const [table, left] of scrolled) table.scrollLeft = left;
  if (focused >= 0) {
    const sameLink = href && stops(fresh).find((stop) => stop.getAttribute("href") === href);
    (sameLink || stops(fresh)[focused])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of liveRegions()) {
    const fresh = page.getElementById(region.id);
    if (fresh && fresh.outerHTML !== sent.get(region.id)) {
      sent.set(region.id, fresh.outerHTML);
      replaceKeepingPlace(region, fresh);
    }
  }
}

async function keepCurrent() {
  while (liveRegions().length) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    // A hub that is down for now is asked again next time.
    if (!document.hidden && getSelection().isCollapsed) await refresh().catch(() => {});
  }
}

// Arrow keys change a list at every press, so only a choice by pointer applies at once.
let byPointer = false;
addEventListener("pointerdown", () => (byPointer = true));
addEventListener("change", ({ target }) => {
  if (byPointer && target.matches("section .filters select, [role=search] select")) {
    target.form.requestSubmit();
  }
});
addEventListener("keydown", (event) => {
  byPointer = false;
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});

keepCurrent();
