// Keeps a page up to date by fetching it again, as often as its <main> asks,
// and says how old the page is and why it is not getting any newer.

// A node that has not answered for this long is said to be silent. It may itself wait 3 s for another.
const patience = 5000;

const state = {
  // When the page that is shown arrived, by the clock that also runs while the computer sleeps.
  updated: Date.now(),
  // When the next fetch is due, and when the one under way began, by performance.now().
  due: performance.now() + interval(),
  /** @type {number | null} */
  asked: null,
  // Why the last fetch gave no page, and why the page was last found to be paused.
  failure: "",
  pause: "",
};

/** @returns {number} the time between fetches in milliseconds, or 0 for a page that stays as it is */
function interval() {
  return 1000 * Number(document.querySelector("main")?.dataset.refresh ?? 0);
}

/** @returns {string} what new content would take from under the reader's hands, if anything */
function reasonToPause() {
  if (interval() === 0) {
    return "";
  } else if ([...document.querySelectorAll("input")].some((input) => input.value !== input.defaultValue || input.matches(":focus"))) {
    return "while you type";
  } else if (getSelection()?.isCollapsed === false) {
    return "while text is selected";
  }
  return document.querySelector("main :focus-visible") ? "while the keyboard is in use" : "";
}

function resume() {
  getSelection()?.removeAllRanges();
  document.querySelectorAll("form").forEach((form) => form.reset());
  if (document.activeElement instanceof HTMLElement) {
    document.activeElement.blur();
  }
  tick();
}

/**
 * Sets an element's text, and hides it if there is none. A screen reader repeats whatever is written, so the same is not written twice.
 * @param {string} selector
 * @param {string} text
 */
function say(selector, text) {
  const element = document.querySelector(selector);
  if (element && element.textContent !== text) {
    element.textContent = text;
    element.toggleAttribute("hidden", text === "");
  }
}

/** @returns {string} the age of the page, in the units that the pages use */
function age() {
  const seconds = Math.max(Math.floor((Date.now() - state.updated) / 1000), 0);
  if (seconds < 120) {
    return `${seconds} s`;
  }
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function showStatus() {
  const silent = state.asked !== null && performance.now() - state.asked > patience;
  say("#age", `, ${age()} ago`);
  say("#lost", state.failure || (silent ? "no answer from this node" : ""));
  say("#paused", state.pause && `paused ${state.pause}`);
  document.getElementById("resume")?.toggleAttribute("hidden", state.pause === "");
}

/** @param {Document} fresh */
function showPage(fresh) {
  for (const selector of ["title", ".who", "#updated time", "main"]) {
    const [shown, part] = [document.querySelector(selector), fresh.querySelector(selector)];
    if (shown && part && !part.isEqualNode(shown)) {
      const scrolled = [...shown.querySelectorAll(".card")].map((card) => card.scrollLeft);
      shown.replaceWith(part);
      part.querySelectorAll(".card").forEach((card, i) => (card.scrollLeft = scrolled[i] ?? 0));
    }
  }
  state.updated = Date.now();
}

/** @returns {Promise<string>} why the node gave no page, if it gave none */
async function fetchPage() {
  // A fetch may not have credentials in its address, which one that was typed in can.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(20_000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.querySelector("main")) {
    return `this node answers with status ${response.status}`;
  }
  if (!reasonToPause()) {
    showPage(fresh);
  }
  return "";
}

// A paused page is fetched too, though not shown, so that it can tell when the node has gone.
async function refresh() {
  state.asked = performance.now();
  state.failure = await fetchPage().catch(() => "no answer from this node");
  state.asked = null;
  state.due = performance.now() + interval();
  showStatus();
}

function tick() {
  const pause = reasonToPause();
  if (state.pause && !pause) {
    state.due = 0;
  }
  state.pause = pause;
  if (interval() > 0 && state.asked === null && performance.now() >= state.due && !document.hidden) {
    refresh();
  }
  showStatus();
}

for (const event of ["selectionchange", "input", "focusin", "visibilitychange"]) {
  document.addEventListener(event, tick);
}
document.getElementById("resume")?.addEventListener("click", resume);
setInterval(tick, 250);
tick();
