// What holds at the chosen moment: each replica's log, and the lines of the story around it.
"use strict";

/** How many lines of the story are in the page on each side of the moment. */
const storyReach = 150;
const logHeight = 48;

/**
 * Places offsets on a line. A gap grows only with the logarithm of its length, so
 * that two records on which replicas differ show beside thousands on which they agree.
 * @param {number[]} offsets @param {number} left @param {number} right
 */
function offsetScale(offsets, left, right) {
  const stops = [...new Set(offsets)].sort((a, b) => a - b);
  let total = 0;
  const sums = stops.map((stop, i) => (total += i === 0 ? 0 : 2 + Math.log2(stop - stops[i - 1])));
  return new Map(stops.map((stop, i) => [stop, left + (sums[i] / (total || 1)) * (right - left)]));
}

/** The first offset that two logs hold from different epochs. @param {Stretch[]} log @param {Stretch[]} other */
function partingOf(log, other) {
  for (const a of log) {
    const b = other.find((b) => a.epoch !== b.epoch && Math.max(a.from, b.from) < Math.min(a.to, b.to));
    if (b) return Math.max(a.from, b.from);
  }
  return undefined;
}

/** What is remarkable about a replica. @param {State | undefined} state @param {State | undefined} leader @param {boolean} named */
function remarkOn(state, leader, named) {
  const parting = partingOf(state?.log ?? [], leader?.log ?? []);
  if (state?.leading && !named) return "still thinks it leads";
  if (parting !== undefined) return `parts from the leader at ${parting}`;
  return state?.log.some((stretch) => stretch.torn) ? "has torn bytes" : "";
}

/** @param {Element} svg @param {Partition} partition @param {number} now */
function drawLogs(svg, partition, now) {
  svg.replaceChildren();
  const width = svg.getBoundingClientRect().width;
  const roles = entryAt(partition.roles, now);
  const replicas = partition.replicas.map(({ node, states }) => ({ node, state: entryAt(states, now) }));
  const leader = replicas.find((replica) => replica.node === roles?.leader)?.state;
  const highest = watermarks(partition).reduce((most, mark) => (mark.at <= now ? Math.max(most, mark.value) : most), 0);
  const offsets = replicas.flatMap(({ state }) => [...(state?.log.flatMap((s) => [s.from, s.to]) ?? []), ...(state?.ready ? [state.watermark] : [])]);
  const scale = offsetScale([...offsets, highest], 6, width - 12);
  const x = (/** @type {number} */ offset) => scale.get(offset) ?? 0;

  replicas.forEach(({ node, state }, i) => {
    const group = shape(svg, "g", { class: "replica", transform: `translate(0 ${i * logHeight + 8})` });
    const role = `${roleOf(roles, node)}${isUp(node, now) ? "" : ", down"}`;
    const remark = remarkOn(state, leader, roles?.leader === node);
    shape(group, "circle", { cx: 10, cy: 7, r: 4, fill: colourOf(node) });
    label(group, 20, 7, `${node}: ${role}`, "name haloed");
    label(group, width - 18, 7, remark || describeState(state), remark ? "bad end haloed" : "faint end haloed");
    shape(group, "title", {}).textContent = describeState(state);
    shape(group, "rect", { class: "track", x: 6, y: 17, width: width - 18, height: 20, rx: 3 });
    for (const { epoch, from, to, torn } of state?.log ?? []) {
      const writer = partition.roles.find((r) => r.epoch === epoch && r.leader)?.leader;
      const box = shape(group, "rect", { class: "stretch", x: x(from), y: 17, width: Math.max(x(to) - x(from) - 1, 0.5), height: 20, rx: 3, fill: colourOf(writer) });
      shape(box, "title", {}).textContent = `offsets ${from} to ${to - 1}, written in epoch ${epoch}${writer ? ` by ${writer}` : ""}`;
      label(group, x(from) + 4, 27, fitting(x(to) - x(from), [`epoch ${epoch}`, `e${epoch}`]), "inside");
      if (torn) shape(group, "path", { class: "torn", d: `M${x(to) - 1},17l7,3l-4,4l4,3l-4,4l4,3l-7,3z` });
    }
    if (!state?.ready) return;
    const mark = x(state.watermark);
    shape(group, "rect", { class: "uncommitted", x: mark, y: 17, width: Math.max(x(endOnDisk(state)) - mark, 0), height: 20, "pointer-events": "none" });
    shape(group, "path", { class: "controlling", d: `M${mark},35l5,8h-10z` });
  });

  const bottom = replicas.length * logHeight + 6;
  for (let i = 0; i < replicas.length; i++) shape(svg, "line", { class: "dashed", x1: x(highest), x2: x(highest), y1: i * logHeight + 22, y2: i * logHeight + 54 });
  /** @type {number[]} */
  const labelled = [];
  for (const offset of [highest, ...[...scale.keys()].reverse()]) {
    const half = widthOf(String(offset)) / 2;
    const at = Math.min(Math.max(x(offset), half), width - half);
    if (labelled.some((other) => Math.abs(other - at) < 2 * half + 8)) continue;
    labelled.push(at);
    label(svg, at, bottom + 9, String(offset), offset === highest ? "strong middle" : "faint middle");
  }
  svg.setAttribute("height", String(bottom + 16));
}

/** Shows the last drawing of each partition. @param {Element} box @param {number} now */
function drawRecords(box, now) {
  box.replaceChildren();
  const latest = new Map(run.drawings.filter((drawing) => drawing.at <= now).map((drawing) => [drawing.who, drawing.text]));
  for (const text of latest.values()) html(box, "pre", text);
}

/** The story without the hosts' routine, and with one partition's changes in words. @param {Partition | undefined} partition */
function plotOf(partition) {
  const routine = new Set(["metadata", ...[...run.nodes, ...run.clients].map((lane) => lane.name)]);
  const lines = run.events.filter((line) => !routine.has(line.who) || /^(starts|exits|has stopped|ERROR )/.test(line.text));
  const changes = partition?.roles.map(({ at, change }) => ({ at, who: "metadata", text: `${partition.name} ${change}` })) ?? [];
  return [...changes, ...lines].sort((a, b) => a.at - b.at);
}

/**
 * Adds a line to a list, as a button that goes to its moment.
 * @param {Element} list @param {Line} line @param {(line: Line) => void} choose
 */
function addLine(list, line, choose) {
  const button = html(html(list, "li"), "button");
  const alarming = ["fault", "checker"].includes(line.who) && !/(is mended|is healed| ends)$/.test(line.text);
  html(button, "time", seconds(line.at));
  html(button, "span", ["fault", "metadata", "checker", "lesson"].includes(line.who) ? line.text : `${line.who} ${line.text}`, alarming ? line.who : "");
  button.addEventListener("click", () => choose(line));
  return button;
}

/** @param {HTMLElement} list @param {Line[]} lines @param {number} now @param {(line: Line) => void} choose */
function drawStory(list, lines, now, choose) {
  list.replaceChildren();
  const current = indexAt(lines, now);
  const first = Math.max(current - storyReach, 0);
  for (const line of lines.slice(first, current + storyReach)) {
    const item = /** @type {HTMLElement} */ (addLine(list, line, choose).parentElement);
    item.className = line === lines[current] ? "current" : line.at > now ? "later" : "";
  }
  if (lines.length === 0) html(list, "li", "No line matches.", "hint");
  const item = list.children[current - first];
  list.scrollTop = item instanceof HTMLElement ? item.offsetTop - list.clientHeight / 2 : 0;
}
