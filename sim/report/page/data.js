// The run, as timeline.go describes it, and what all parts of the page share. Times are in nanoseconds.
"use strict";

/**
 * @typedef {{kind: string, from: number, to: number, text: string}} Span
 * @typedef {{name: string, spans: Span[]}} Lane
 * @typedef {{at: number, leader: string, epoch: number, isr: string[], eligible: string[], deleted?: boolean, change: string}} Roles
 * @typedef {{epoch: number, from: number, to: number, torn?: boolean}} Stretch
 * @typedef {{at: number, ready: boolean, leading: boolean, epoch: number, watermark: number, end: number, log: Stretch[]}} State
 * @typedef {{node: string, states: State[]}} Replica
 * @typedef {{name: string, roles: Roles[], replicas: Replica[]}} Partition
 * @typedef {{at: number, who: string, text: string}} Line
 * @typedef {{promise: string, at: number, partition: string, causes: Line[]}} Violation
 * @typedef {{end: number, nodes: Lane[], clients: Lane[], partitions: Partition[], events: Line[], violation: Violation | null,
 *   drawings: Line[], scene: string, later: Timeline[]}} Timeline
 * @typedef {{from: number, to: number, now: number, partition: Partition | undefined}} View
 */

/** @type {Timeline} */
const firstScene = JSON.parse(byId("data").textContent ?? "", (key, value) => (value === null && key !== "violation" ? [] : value));
const scenes = [firstScene, ...firstScene.later];
const run = scenes.find((_, i) => location.hash === `#scene-${i + 1}`) ?? firstScene;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Adds an HTML element. Its text is never taken for markup.
 * @param {Element} parent @param {string} tag @param {string} [text] @param {string} [className]
 */
function html(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

/**
 * Adds an SVG element.
 * @param {Element} parent @param {string} tag @param {Record<string, string | number>} attributes
 */
function shape(parent, tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return parent.appendChild(element);
}

/** @param {Element} parent @param {number} x @param {number} y @param {string} text @param {string} [className] */
function label(parent, x, y, text, className = "") {
  shape(parent, "text", { x, y, class: className }).textContent = text;
}

/** About how many pixels a label takes. @param {string} text */
function widthOf(text) {
  return text.length * 6.5;
}

/** The first of some texts that fits. @param {number} width @param {string[]} texts */
function fitting(width, texts) {
  return texts.find((text) => widthOf(text) + 6 <= width) ?? "";
}

/** The index of the last entry at or before a time, or -1. @param {{at: number}[]} entries @param {number} time */
function indexAt(entries, time) {
  let low = 0;
  for (let high = entries.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (entries[middle].at <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/**
 * @template {{at: number}} T
 * @param {T[]} entries @param {number} time
 * @returns {T | undefined}
 */
function entryAt(entries, time) {
  return entries[indexAt(entries, time)];
}

/** @param {number} time @param {number} [digits] */
function seconds(time, digits = 3) {
  return `${(time / 1e9).toFixed(digits)} s`;
}

/** A node has one colour everywhere. @param {string | undefined} node */
function colourOf(node) {
  const i = run.nodes.findIndex((lane) => lane.name === node);
  return `var(--node${i < 0 ? 6 : i % 6})`;
}

/** @param {string} node @param {number} time */
function isUp(node, time) {
  const lane = run.nodes.find((lane) => lane.name === node);
  return lane?.spans.some((s) => s.kind === "running" && s.from <= time && (time < s.to || s.to === run.end)) ?? false;
}

/** Where a replica's files end. @param {State | undefined} state */
function endOnDisk(state) {
  return state?.log.at(-1)?.to ?? 0;
}

/** @param {Roles | undefined} roles */
function describeRoles(roles) {
  if (!roles) return "The partition does not exist yet.";
  if (roles.deleted) return "The partition has been deleted.";
  const leader = roles.leader ? `${roles.leader} leads in epoch ${roles.epoch}.` : `Nobody leads in epoch ${roles.epoch}.`;
  const eligible = roles.eligible.length > 0 ? ` Eligible: ${roles.eligible.join(", ")}.` : "";
  return `${leader} ISR: ${roles.isr.join(", ") || "empty"}.${eligible}`;
}

/** @param {Roles | undefined} roles @param {string} node */
function roleOf(roles, node) {
  if (roles?.leader === node) return "leader";
  if (roles?.isr.includes(node)) return "in the ISR";
  return roles?.eligible.includes(node) ? "eligible" : "outside the ISR";
}

/** @param {State | undefined} state */
function describeState(state) {
  return state?.ready ? `watermark ${state.watermark}, end ${state.end}` : `end ${endOnDisk(state)} on disk`;
}
