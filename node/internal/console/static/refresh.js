// Keeps a page up to date by fetching it again, as often as its <main> asks.

/** @returns {number} the pause in milliseconds, or 0 for a page that stays as it is */
function pause() {
  return 1000 * Number(document.querySelector("main")?.dataset.refresh ?? 0);
}

/** @returns {boolean} whether new content would take something from under the reader's hands */
function inUse() {
  const typed = [...document.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  return typed || document.querySelector("main :focus-visible") !== null || getSelection()?.isCollapsed === false;
}

/** @returns {Promise<boolean>} whether the node answered with a page */
async function refresh() {
  // A fetch may not have credentials in its address, which one that was typed in can.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(20_000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const shown = document.querySelector("main");
  if (fresh && shown && !inUse() && !fresh.isEqualNode(shown)) {
    const scrolled = [...shown.querySelectorAll(".card")].map((card) => card.scrollLeft);
    shown.replaceWith(fresh);
    fresh.querySelectorAll(".card").forEach((card, i) => (card.scrollLeft = scrolled[i] ?? 0));
  }
  return fresh !== null;
}

async function follow() {
  while (pause() > 0) {
    await new Promise((resolve) => setTimeout(resolve, pause()));
    if (!document.hidden && !inUse()) {
      const answered = await refresh().catch(() => false);
      document.getElementById("lost")?.toggleAttribute("hidden", answered);
    }
  }
}

follow();
