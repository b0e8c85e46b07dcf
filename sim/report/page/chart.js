// The timeline: lanes for nodes, partitions and clients, over one axis of time.
"use strict";

/** The width of the lanes' names. */
const gutter = 128;
/** How many partitions have a lane. Any can be chosen from the list. */
const partitionLanes = 6;
/** How many rows of faults a lane can have. */
const faultRows = 3;
const faultHeight = 14;

/** One drawing of the chart, made from the top down. */
class Chart {
  /** @param {Element} svg @param {View} view */
  constructor(svg, view) {
    svg.replaceChildren();
    this.view = view;
    this.right = Math.max(svg.getBoundingClientRect().width, gutter + 100);
    this.y = 0;
    /** @type {{top: number, bottom: number, tell: (time: number) => string[], partition?: Partition}[]} */
    this.rows = [];
    this.back = shape(svg, "g", {});
    shape(shape(svg, "clipPath", { id: "plot" }), "rect", { x: gutter, width: this.right - gutter, height: 1e6 });
    this.plot = shape(svg, "g", { "clip-path": "url(#plot)" });
    this.names = shape(svg, "g", {});
    this.front = shape(svg, "g", { "pointer-events": "none" });

    this.y = run.violation ? 42 : 22;
    this.top = this.y;
    this.heading("Nodes", [["running", "running"], ["track", "down"], ["controlling", "controller"], ["fault", "fault"]]);
    for (const lane of run.nodes) this.node(lane);
    if (view.partition) {
      this.leaders(view.partition);
      this.replicas(view.partition);
      this.offsets(view.partition);
    }
    if (run.clients.length > 0) this.heading("Clients' requests", [["served", "served"], ["refused", "refused"], ["unanswered", "no answer"]]);
    for (const lane of run.clients) this.client(lane);
    this.axis();
    if (run.violation) this.violation(run.violation);
    this.cursor = shape(this.front, "line", { class: "cursor", y1: this.top - 5, y2: this.y });
    this.selection = shape(this.front, "rect", { class: "selection", y: this.top, height: this.y - this.top });
    svg.setAttribute("height", String(this.y + 20));
  }

  /** Far-off times are drawn just outside, since browsers lose huge shapes. @param {number} time */
  x(time) {
    const { from, to } = this.view;
    return Math.min(Math.max(gutter + ((time - from) / (to - from)) * (this.right - gutter), gutter - 20), this.right + 20);
  }

  /** @param {number} x */
  timeAt(x) {
    const { from, to } = this.view;
    return from + ((x - gutter) / (this.right - gutter)) * (to - from);
  }

  /** @param {{from: number, to: number}} span */
  shows(span) {
    return span.to >= this.view.from && span.from <= this.view.to;
  }

  /** @param {string} text @param {string[][]} legend Pairs of a class and its meaning. */
  heading(text, legend) {
    let y = this.y + 15;
    shape(this.names, "rect", { x: 0, y: y - 9, width: this.right, height: 18, fill: "var(--card)" });
    label(this.names, 0, y, text, "heading");
    const width = legend.reduce((sum, [, meaning]) => sum + widthOf(meaning) + 27, 0);
    if (width > 0 && this.right - width < widthOf(text) * 1.25) {
      // On a phone the legend gets a line of its own.
      [y, this.y] = [y + 18, this.y + 18];
      shape(this.names, "rect", { x: 0, y: y - 9, width: this.right, height: 18, fill: "var(--card)" });
    }
    const squeeze = Math.min(this.right / width, 1);
    let x = this.right;
    for (const [kind, meaning] of [...legend].reverse()) {
      x -= (widthOf(meaning) + 27) * squeeze;
      shape(this.names, "rect", { x, y: y - 5, width: 10, height: 10, rx: 2, class: kind, fill: colourOf(run.nodes[0]?.name) });
      label(this.names, x + 14, y, meaning, "faint");
    }
    this.y += 27;
  }

  /**
   * Ends a row, whose name stands beside its last bar.
   * @param {string} name @param {number} height @param {(time: number) => string[]} tell @param {Partition} [partition]
   */
  row(name, height, tell, partition) {
    const y = this.y + height - 8;
    const isNode = !partition && run.nodes.some((lane) => lane.name === name);
    if (isNode) shape(this.names, "circle", { cx: 13, cy: y, r: 4, fill: colourOf(name) });
    const short = name.length > 17 ? `${name.slice(0, 11)}…${name.slice(-5)}` : name;
    label(this.names, isNode ? 23 : 8, y, short, partition && partition === this.view.partition ? "name strong" : "name");
    this.rows.push({ top: this.y, bottom: this.y + height + 3, tell, partition });
    this.y += height + 3;
  }

  /**
   * Draws a bar, with the first of the texts that fits in it.
   * @param {{from: number, to: number}} span @param {number} y @param {number} height
   * @param {Record<string, string>} look @param {string[]} [texts]
   */
  bar(span, y, height, look, texts = []) {
    if (!this.shows(span)) return;
    const x = Math.max(this.x(span.from), gutter);
    const width = Math.min(this.x(span.to), this.right) - x;
    shape(this.plot, "rect", { x, y, width: Math.max(width - 1, 1), height, rx: 2, ...look });
    const text = fitting(width, texts);
    if (text) label(this.plot, x + 4, y + height / 2, text, look.class ? "" : "inside");
  }

  /** Draws a lane's faults in rows, and gives their height. @param {Lane} lane */
  faults(lane) {
    /** @type {number[]} Where each row is free from. */
    const free = [];
    for (const fault of lane.spans.filter((span) => span.kind === "fault" && this.shows(span))) {
      const x = Math.max(this.x(fault.from), gutter);
      const textX = Math.min(x + 5, this.right - widthOf(fault.text));
      const left = textX < x + 5 ? x - 4 - widthOf(fault.text) : x;
      let row = free.findIndex((edge) => edge <= left);
      if (row < 0 && free.length < faultRows) row = free.length;
      const y = this.y + (row < 0 ? faultRows - 1 : row) * faultHeight;
      if (fault.to > fault.from) this.bar(fault, y, faultHeight - 1, { class: "lasting" });
      shape(this.plot, "rect", { x: this.x(fault.from) - 1, y, width: 2, height: faultHeight - 1, class: "fault" });
      if (row < 0) continue;
      label(this.plot, left < x ? x - 4 : textX, y + 6.5, fault.text, left < x ? "bad end" : "bad");
      free[row] = Math.max(this.x(fault.to), left < x ? x : textX + widthOf(fault.text)) + 2;
    }
    return free.length * faultHeight;
  }

  /** What a lane has at a time, or within a few pixels of it. @param {Lane} lane @param {number} time */
  tellLane(lane, time) {
    const slack = this.timeAt(gutter + 3) - this.view.from;
    const near = lane.spans.filter((s) => s.text && s.from - slack <= time && time <= s.to + slack);
    near.sort((a, b) => Number(a.kind === "served") - Number(b.kind === "served"));
    const lines = near.slice(0, 8).map((s) => `${seconds(s.from)}  ${s.text}${s.to > s.from ? ` (${((s.to - s.from) / 1e6).toFixed(1)} ms)` : ""}`);
    return near.length > lines.length ? [...lines, `and ${near.length - lines.length} more`] : lines;
  }

  /** @param {Lane} lane */
  node(lane) {
    const above = this.faults(lane);
    const y = this.y + above;
    this.bar({ from: 0, to: run.end }, y + 1, 14, { class: "track" });
    for (const span of lane.spans) if (span.kind === "running") this.bar(span, y + 1, 14, { class: "running" });
    for (const span of lane.spans) if (span.kind === "controlling") this.bar(span, y + 6, 4, { class: "controlling" });
    this.row(lane.name, above + 16, (time) => [`${lane.name} is ${isUp(lane.name, time) ? "running" : "down"}`, ...this.tellLane(lane, time)]);
    if (lane !== run.nodes.at(-1)) shape(this.back, "line", { class: "grid", x1: 8, x2: this.right, y1: this.y + 0.5, y2: this.y + 0.5 });
    this.y += 4;
  }

  /** @param {Partition} chosen */
  leaders(chosen) {
    const shown = run.partitions.slice(0, partitionLanes);
    if (!shown.includes(chosen)) shown[shown.length - 1] = chosen;
    const some = shown.length < run.partitions.length ? ` of ${shown.length} of ${run.partitions.length} partitions` : "";
    this.heading(`Leaders${some}`, [["leaderless", "no leader"]]);
    for (const partition of shown) {
      const place = { x: 0, y: this.y - 1, width: gutter - 4, height: 18, rx: 4 };
      shape(this.back, "rect", { ...place, class: partition === chosen ? "chosen" : "choice" });
      for (const span of periods(partition.roles, (r) => `${r.leader} ${r.epoch}`)) {
        const { leader, epoch } = span.roles;
        if (leader) this.bar(span, this.y, 16, { fill: colourOf(leader) }, [`${leader}, epoch ${epoch}`, leader]);
        else this.bar(span, this.y, 16, { class: "leaderless" }, ["no leader"]);
      }
      this.row(partition.name, 16, (time) => [partition.name, describeRoles(entryAt(partition.roles, time))], partition);
    }
  }

  /** @param {Partition} partition */
  replicas(partition) {
    this.heading(`ISR of ${partition.name}`, [["", "leader"], ["insync", "in the ISR"], ["eligible", "eligible"], ["track", "outside"]]);
    for (const { node, states } of partition.replicas) {
      const fill = colourOf(node);
      for (const span of periods(partition.roles, (r) => roleOf(r, node))) {
        const role = roleOf(span.roles, node);
        if (role === "leader") this.bar(span, this.y, 16, { fill }, [role]);
        else if (role === "in the ISR") this.bar(span, this.y, 16, { fill, class: "insync" }, [role, "ISR"]);
        else this.bar(span, this.y, 16, { class: role === "eligible" ? role : "track" }, [role, role.split(" ")[0]]);
      }
      this.row(node, 16, (time) => [`${node}: ${roleOf(entryAt(partition.roles, time), node)}`, describeState(entryAt(states, time))]);
    }
  }

  /** Plots each replica's end as a line, and the leader's watermark as an area. @param {Partition} partition */
  offsets(partition) {
    this.heading(`Log ends of ${partition.name}`, [["committed", "below the leader's watermark"]]);
    const height = 120;
    const curves = partition.replicas.map((r) => this.within(r.states).map((s) => ({ at: s.at, value: endOnDisk(s) })));
    const marks = this.within(watermarks(partition));
    const values = [...curves.flat(), ...marks].map((point) => point.value);
    const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
    const high = values.reduce((a, b) => Math.max(a, b), low + 1);
    const bottom = this.y + height;
    const yOf = (/** @type {number} */ value) => bottom - 4 - ((value - low) / (high - low)) * (height - 14);
    const steps = (/** @type {{at: number, value: number}[]} */ points) =>
      points.map((p, i) => `${i ? "H" : "M"}${this.x(p.at).toFixed(1)}${i ? "V" : ","}${yOf(p.value).toFixed(1)}`).join("") + `H${this.x(run.end)}`;
    for (const value of ticks(low, high, 3)) {
      shape(this.back, "line", { class: "grid", x1: gutter, x2: this.right, y1: yOf(value), y2: yOf(value) });
      label(this.names, gutter - 6, yOf(value), `offset ${value}`, "faint end");
    }
    if (marks.length > 0) shape(this.plot, "path", { class: "committed", d: `${steps(marks)}V${bottom}H${this.x(marks[0].at)}Z` });
    curves.forEach((points, i) => {
      // Each line is thinner than those under it, so that equal logs all show.
      const width = 1.2 + ((curves.length - 1 - i) * 3.6) / Math.max(curves.length - 1, 2);
      if (points.length > 0) shape(this.plot, "path", { class: "curve", stroke: colourOf(partition.replicas[i].node), "stroke-width": width, d: steps(points) });
    });
    this.row("", height, (time) => partition.replicas.map((r) => `${r.node}: ${describeState(entryAt(r.states, time))}`));
  }

  /**
   * The entries that hold at some time in the view.
   * @template {{at: number}} T
   * @param {T[]} entries
   */
  within(entries) {
    return entries.slice(Math.max(indexAt(entries, this.view.from), 0), indexAt(entries, this.view.to) + 1);
  }

  /** @param {Lane} lane */
  client(lane) {
    const above = this.faults(lane);
    const y = this.y + above;
    // One path for each outcome, since there are thousands. Failures get the lower half, and hide nothing.
    for (const kind of ["served", "refused", "unanswered"]) {
      const [top, height] = kind === "served" ? [y + 2, 7] : [y + 9, 5];
      const d = lane.spans.filter((s) => s.kind === kind && this.shows(s)).map((s) => {
        const width = Math.max(this.x(s.to) - this.x(s.from), kind === "served" ? 0.7 : 1.5).toFixed(1);
        return `M${this.x(s.from).toFixed(1)},${top}h${width}v${height}h-${width}z`;
      });
      if (d.length > 0) shape(this.plot, "path", { class: kind, d: d.join("") });
    }
    this.row(lane.name, above + 16, (time) => [lane.name, ...this.tellLane(lane, time)]);
  }

  axis() {
    const times = ticks(this.view.from, this.view.to, (this.right - gutter) / 90);
    const digits = Math.max(0, -Math.floor(Math.log10(((times[1] ?? Infinity) - times[0]) / 1e9)));
    for (const time of times) {
      const x = this.x(time);
      this.back.prepend(shape(this.back, "line", { class: "grid", x1: x, x2: x, y1: 16, y2: this.y }));
      if (x < this.right - 24) for (const y of [8, this.y + 10]) label(this.names, x, y, seconds(time, digits), "faint middle");
    }
  }

  /** Marks the violation, and numbers its causes as their list does. @param {Violation} violation */
  violation(violation) {
    let edge = this.right - 8;
    if (this.shows({ from: violation.at, to: violation.at })) {
      const x = this.x(violation.at);
      shape(this.front, "line", { class: "violation", x1: x, x2: x, y1: 36, y2: this.y });
      shape(this.front, "circle", { class: "fault", cx: x, cy: 28, r: 8 });
      label(this.front, x, 28, "!", "badge middle");
      edge = x - 17;
    }
    for (const [i, { at }] of [...violation.causes.entries()].reverse()) {
      const x = Math.min(this.x(at), edge);
      if (!this.shows({ from: at, to: at }) || x < 8) continue;
      shape(this.front, "line", { class: "cursor", x1: x, x2: this.x(at), y1: 35, y2: 46, opacity: 0.4 });
      shape(this.front, "circle", { class: "badge", cx: x, cy: 28, r: 8.5 });
      label(this.front, x, 28, String(i + 1), "badge middle");
      edge = x - 17;
    }
  }

  /** @param {number} time */
  showCursor(time) {
    const x = this.shows({ from: time, to: time }) ? this.x(time) : -10;
    for (const name of ["x1", "x2"]) this.cursor.setAttribute(name, String(x));
  }

  /** @param {number} a @param {number} b */
  showSelection(a, b) {
    this.selection.setAttribute("x", String(Math.min(a, b)));
    this.selection.setAttribute("width", String(Math.abs(a - b)));
  }
}

/** The stretches of time in which one aspect of a partition's roles stays the same. @param {Roles[]} all @param {(roles: Roles) => string} aspect */
function periods(all, aspect) {
  const starts = all.filter((roles, i) => i === 0 || roles.deleted || aspect(roles) !== aspect(all[i - 1]));
  return starts.map((roles, i) => ({ from: roles.at, to: starts[i + 1]?.at ?? run.end, roles })).filter((span) => !span.roles.deleted);
}

/** The watermark of whichever replica leads in the newest epoch. @param {Partition} partition */
function watermarks(partition) {
  let epoch = -1;
  return partition.replicas
    .flatMap((replica) => replica.states.filter((state) => state.leading))
    .sort((a, b) => a.at - b.at)
    .filter((state) => state.epoch === (epoch = Math.max(epoch, state.epoch)))
    .map((state) => ({ at: state.at, value: state.watermark }));
}

/** About count round, whole numbers in a range. @param {number} low @param {number} high @param {number} count */
function ticks(low, high, count) {
  const rough = Math.max((high - low) / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power * 1.3 >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}
