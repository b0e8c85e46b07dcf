// Keeps what the reader has chosen, and draws the page again when that changes.
"use strict";

/** The whole run, with room for a mark at its very end. */
const whole = Math.max(run.end, 1e6) * 1.015;
/** The shortest view. */
const closest = 1e5;
/** How many pixels make a click a drag. */
const dragged = 5;

const chartElement = byId("chart");
const tip = byId("tip");
const partitionChoice = /** @type {HTMLSelectElement} */ (byId("partition"));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const everything = /** @type {HTMLInputElement} */ (byId("everything"));

const view = firstView();
let plot = plotOf(view.partition);
let chart = new Chart(chartElement, view);
/** @type {number | undefined} Where the pointer went down. */
let pressed;

/** Opens on the violation, or the end of a lesson, or else on an election in the partition with the most changes. @returns {View} */
function firstView() {
  const own = run.partitions.filter((p) => !p.name.startsWith("__"));
  const states = (/** @type {Partition} */ p) => p.replicas.reduce((sum, replica) => sum + replica.states.length, 0);
  const busiest = [...(own.length > 0 ? own : run.partitions)].sort((a, b) => b.roles.length - a.roles.length || states(b) - states(a)).at(0);
  const partition = run.partitions.find((p) => p.name === run.violation?.partition) ?? busiest;
  if (run.drawings.length > 0) return { from: 0, to: whole, now: run.end, partition };
  const election = partition?.roles.find((roles) => roles.leader && roles.leader !== partition.roles[0].leader);
  const [from, to] = busyStretch(run.violation?.at ?? 0);
  const now = run.violation?.at ?? election?.at ?? Infinity;
  return { from, to, now: now <= to ? now : Math.round(Math.min(to, run.end) / 2), partition };
}

/** The time around a moment in which no minute is idle. In a run of days, all else would be a thin line. @param {number} moment */
function busyStretch(moment) {
  const minute = 60e9;
  let [from, last] = [0, 0];
  for (const { at } of run.events) {
    if (at - last > minute && run.end > 60 * minute) {
      if (at > moment) return [from, last + 1e6];
      from = at;
    }
    last = at;
  }
  return [from, whole];
}

function drawChart() {
  chart = new Chart(chartElement, view);
  chart.showCursor(view.now);
  byId("zoom-all").classList.toggle("wanted", view.to - view.from < whole - 1);
}

function drawMoment() {
  byId("now").textContent = seconds(view.now, 4);
  chart.showCursor(view.now);
  if (view.partition) {
    partitionChoice.selectedIndex = run.partitions.indexOf(view.partition);
    byId("roles").textContent = describeRoles(entryAt(view.partition.roles, view.now));
    drawLogs(byId("logs"), view.partition, view.now);
  } else {
    byId("roles").textContent = "The run has no partition.";
    byId("logs").setAttribute("height", "0");
  }
  drawRecords(byId("drawings"), view.now);
  const wanted = search.value.trim().toLowerCase();
  const lines = wanted ? run.events.filter((line) => `${line.who} ${line.text}`.toLowerCase().includes(wanted)) : everything.checked ? run.events : plot;
  drawStory(byId("lines"), lines, view.now, goTo);
}

/** Shows a stretch of time, kept within the run. @param {number} from @param {number} length */
function show(from, length) {
  const kept = Math.min(Math.max(length, closest), whole);
  view.from = Math.min(Math.max(from, 0), whole - kept);
  view.to = view.from + kept;
  drawChart();
}

/** @param {number} factor @param {number} [around] */
function zoom(factor, around = view.now) {
  show(around - (around - view.from) * factor, (view.to - view.from) * factor);
}

/** @param {{at: number}} moment */
function goTo({ at }) {
  view.now = Math.min(Math.max(at, 0), run.end);
  if (view.now < view.from || view.now > view.to) show(view.now - (view.to - view.from) / 2, view.to - view.from);
  drawMoment();
}

/** @param {Partition | undefined} partition */
function choose(partition) {
  view.partition = partition ?? view.partition;
  plot = plotOf(view.partition);
  drawChart();
  drawMoment();
}

/** Goes to the nearest line of the plot, or change in one of the partition's logs. @param {-1 | 1} way */
function step(way) {
  const lists = [plot, ...(view.partition?.replicas.map((replica) => replica.states) ?? [])];
  const times = lists.flatMap((list) => list[way < 0 ? indexAt(list, view.now - 0.5) : indexAt(list, view.now) + 1]?.at ?? []);
  if (times.length > 0) goTo({ at: way < 0 ? Math.max(...times) : Math.min(...times) });
}

/** Where in the chart the pointer is. @param {MouseEvent} event */
function pointed(event) {
  const box = chartElement.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  const inPlot = Math.min(Math.max(x, gutter), chart.right);
  return { x: inPlot, onName: x < gutter, time: Math.round(chart.timeAt(inPlot)), row: chart.rows.find((row) => row.top <= y && y < row.bottom) };
}

chartElement.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  pressed = pointed(event).x;
  chartElement.setPointerCapture(event.pointerId);
});

chartElement.addEventListener("pointermove", (event) => {
  const { x, time, row } = pointed(event);
  if (pressed !== undefined) chart.showSelection(pressed, x);
  tip.hidden = !row || pressed !== undefined;
  tip.textContent = row ? [`At ${seconds(time)}`, ...row.tell(time)].join("\n") : "";
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
});

chartElement.addEventListener("pointerup", (event) => {
  if (pressed === undefined) return;
  const { x, onName, time, row } = pointed(event);
  const [start, far] = [chart.timeAt(pressed), Math.abs(x - pressed) >= dragged];
  pressed = undefined;
  if (far) return show(Math.min(start, time), Math.abs(time - start));
  if (!onName) view.now = Math.min(time, run.end);
  choose(row?.partition);
});

chartElement.addEventListener("pointercancel", () => {
  pressed = undefined;
  chart.showSelection(0, 0);
});

chartElement.addEventListener("pointerleave", () => (tip.hidden = true));

chartElement.addEventListener("wheel", (event) => {
  const length = view.to - view.from;
  if (event.ctrlKey) zoom(event.deltaY > 0 ? 1.25 : 0.8, pointed(event).time);
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(view.from + (event.deltaX / chart.right) * length, length);
  else return;
  event.preventDefault();
}, { passive: false });

/** @type {{button: string, keys: string[], act: () => void}[]} */
const controls = [
  { button: "back", keys: ["ArrowLeft"], act: () => step(-1) },
  { button: "forward", keys: ["ArrowRight"], act: () => step(1) },
  { button: "zoom-in", keys: ["+", "="], act: () => zoom(1 / 3) },
  { button: "zoom-out", keys: ["-"], act: () => zoom(3) },
  { button: "zoom-all", keys: ["0"], act: () => show(0, whole) },
];
for (const { button, act } of controls) byId(button).addEventListener("click", act);

addEventListener("keydown", (event) => {
  const control = controls.find(({ keys }) => keys.includes(event.key));
  if (!control || event.ctrlKey || event.metaKey || event.altKey || event.target === search || event.target === partitionChoice) return;
  event.preventDefault();
  control.act();
});

addEventListener("resize", () => choose(view.partition));
partitionChoice.addEventListener("change", () => choose(run.partitions[partitionChoice.selectedIndex]));
for (const input of [search, everything]) input.addEventListener("input", drawMoment);
for (const partition of run.partitions) html(partitionChoice, "option", partition.name);

byId("records").hidden = run.drawings.length === 0;
if (scenes.length > 1) {
  scenes.forEach((scene, i) => {
    const link = html(byId("scenes"), "a", `Scene ${i + 1}${scene.scene && ": "}${scene.scene}`);
    link.setAttribute("href", `#scene-${i + 1}`);
    if (scene === run) link.setAttribute("aria-current", "page");
  });
  addEventListener("hashchange", () => location.reload());
}

if (run.violation) {
  const { at, causes, partition } = run.violation;
  causes.forEach((cause, i) => {
    const button = addLine(byId("causes"), cause, goTo);
    button.prepend(html(button, "span", String(i + 1), "number"));
  });
  const length = Math.max(at - (causes[0]?.at ?? 0), 1e7);
  const showCauses = () => show(at - 1.3 * length, 1.6 * length);
  byId("to-violation").addEventListener("click", () => {
    view.now = at;
    showCauses();
    choose(run.partitions.find((p) => p.name === partition));
  });
  // Causes that would crowd into a corner of the whole run are shown close up.
  if (length < run.end / 4) showCauses();
}
choose(view.partition);
