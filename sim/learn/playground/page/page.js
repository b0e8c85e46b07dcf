// The page works without this. It loads the next page in place, so that the focus, the
// scroll position and the open sections stay, and adds the keys and "Copy link".
"use strict";

/** The link that each key follows. @type {Record<string, string>} */
const keys = { u: "undo", U: "undo", ArrowLeft: "previous", ArrowRight: "next" };

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Does to a new page what its HTML cannot. */
function prepare() {
  byId("copy").hidden = !navigator.clipboard;
  byId("lines")?.scrollTo(0, byId("lines").scrollHeight);
}

/** Gives a function that puts the focus, on the next page, as near as it can to where it is now. */
function rememberFocus() {
  const focused = document.activeElement;
  const group = focused?.closest("[data-focus-group]");
  const place = [...(group?.querySelectorAll("button") ?? [])].findIndex((button) => button === focused);
  return () => {
    const buttons = group ? [...(byId(group.id)?.querySelectorAll("button") ?? [])] : [];
    const candidates = [focused && byId(focused.id), buttons[place], ...buttons, byId("next"), document.querySelector("#controls button")];
    const target = candidates.find((element) => element?.matches(":not(:disabled)"));
    if (target instanceof HTMLElement) target.focus({ preventScroll: true });
  };
}

/** Counts the pages asked for, so that only the last is shown. */
let asked = 0;

/** @param {string} url @param {boolean} isNew Whether it goes into the history. */
async function load(url, isNew) {
  const turn = ++asked;
  document.body.setAttribute("aria-busy", "true");
  const response = await fetch(url).catch(() => undefined);
  const next = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
  if (turn !== asked) return;
  document.body.removeAttribute("aria-busy");
  const page = next.getElementById("page");
  if (!response || !page) return location.assign(url); // The browser says what is wrong.
  const restoreFocus = rememberFocus();
  for (const { id } of document.querySelectorAll("details[open]:not(#lessons)")) next.getElementById(id)?.setAttribute("open", "");
  byId("page").replaceWith(page);
  document.title = next.title;
  if (isNew) history.pushState(null, "", response.url);
  prepare();
  restoreFocus();
  const news = byId("error") ?? byId("news");
  byId("status").textContent = news?.innerText ?? "";
  byId("error")?.scrollIntoView({ block: "nearest" });
  byId("mend")?.focus();
}

addEventListener("submit", (event) => {
  event.preventDefault();
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(/** @type {HTMLFormElement} */ (event.target), event.submitter)) query.append(name, String(value));
  // Until the next page is there, the form has the script without the last click.
  if (!document.body.hasAttribute("aria-busy")) load(`/?${query}`, true);
});

addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  if (target.id === "copy") {
    navigator.clipboard.writeText(location.href).then(() => "Copied", () => "Copy it from the address bar").then((text) => (target.textContent = text));
  }
  if (!target.closest("#lessons")) byId("lessons").removeAttribute("open");
  const link = target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  load(link.href, true);
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") byId("lessons").removeAttribute("open");
  const ownsKeys = /** @type {Element} */ (event.target).closest("input, textarea, pre");
  if (event.key in keys && !ownsKeys && !event.ctrlKey && !event.metaKey && !event.altKey) byId(keys[event.key])?.click();
});

addEventListener("popstate", () => load(location.href, false));
prepare();
