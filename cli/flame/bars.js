// Draws use over time: a bar for each slice, stacked by process, with gaps and spikes.
import { beginDrawing, clamp } from "./drawing.js";
import { KINDS } from "./names.js";

const PROCESS_COLOURS = 7;
const SPIKE_MIN_PX = 4;
// A sliver of recorded time has too few samples to set the scale.
const SLIVER_MS = 500;

// The parts of a bar from the bottom up, and each node's part. Processes with spikes get a colour first.
function processSeries(tree, processes) {
  const spiking = new Set(tree.data.timeline.spikes.slice(0, 3).map(spike => spike.process));
  const weight = branch => branch.total(tree.after), partOf = new Uint8Array(tree.size);
  const named = processes.filter(branch => weight(branch) > 0 && branch.frame.kind === "group")
    .sort((a, b) => spiking.has(b.frame.name) - spiking.has(a.frame.name) || weight(b) - weight(a))
    .slice(0, PROCESS_COLOURS).sort((a, b) => weight(b) - weight(a));
  const parts = named.map((branch, i) => ({ name: branch.frame.name, colour: `process${i}`, branch }));

  partOf.fill(parts.length);
  named.forEach(({ nodes: [node] }, i) => partOf.fill(i, node, tree.end[node]));
  if (processes.some(branch => weight(branch) > 0 && !named.includes(branch)))
    parts.push({ name: "others", colour: "others" });
  return { parts, partOf };
}

function stateSeries(tree) {
  const states = ["running", "preempted", "blocked"];
  return { parts: states.map(state => ({ name: KINDS[state] ?? "Running", colour: KINDS[state] ? state : "bar" })),
           partOf: new Uint8Array(tree.size).map((_, node) => Math.max(0, states.indexOf(tree.frame(node).kind))) };
}

export class Bars {
  constructor(tree, processes, slices, canvas) {
    const { recorded_ms: recorded, slice_ms: sliceMs } = tree.data.timeline;
    const series = tree.hasSleeps ? stateSeries(tree) : processSeries(tree, processes);

    Object.assign(this, { tree, slices, canvas }, series);
    this.whole = this.sum(this.parts.length, node => this.partOf[node]);
    this.totals = recorded.map((_, slice) => this.whole.reduce((sum, part) => sum + part[slice], 0));
    const solid = this.totals.filter((_, slice) => recorded[slice] >= Math.min(sliceMs / 2, SLIVER_MS));
    this.peak = Math.max(...solid, 0) || Math.max(...this.totals);
  }

  // For each part and slice, the weight in a recorded millisecond. A node of a negative part is left out.
  sum(count, partOf) {
    const { nodes, slices, weights } = this.tree.cells, { timeline } = this.tree.data;
    const parts = Array.from({ length: count }, () => new Float64Array(this.slices.count));

    for (let i = 0; i < nodes.length; i++) {
      const part = partOf(nodes[i]);
      if (part >= 0)
        parts[part][slices[i]] += weights[i] / (timeline.recorded_ms[slices[i]] || timeline.slice_ms);
    }
    return parts;
  }

  select(branch) {
    const { tree } = this;
    if (branch === this.branch && tree.matches === this.matches && tree.only === this.only)
      return;

    const counts = new Uint8Array(tree.size);
    branch.mark(counts);
    counts.fill(0, 0, tree.only).fill(0, tree.end[tree.only]);
    Object.assign(this, { branch, matches: tree.matches, only: tree.only });
    this.shown = this.sum(this.parts.length, node => counts[node] ? this.partOf[node] : -1);
    [this.matched] = this.sum(1, node => counts[node] && tree.inMatch[node] ? 0 : -1);
  }

  xOf(ms) {
    return (ms - this.slices.startMs) / this.slices.lengthMs * this.canvas.clientWidth;
  }

  // The left edge and the width of some slices.
  extent({ first, end }, minPx) {
    const [left, right] = [first, end].map(edge => Math.round(this.xOf(this.slices.edges[edge])));
    const px = Math.max(right - left, minPx);
    return [clamp(Math.ceil((left + right - px) / 2), 0, this.canvas.clientWidth - px), px];
  }

  // What is selected has colours, and the rest is grey. Matches cover the colours from the bottom up.
  paint(spikes) {
    const [pen, colour] = beginDrawing(this.canvas), height = this.canvas.clientHeight;
    const fill = (name, x, px, low, high) => {
      const [top, bottom] = [high, low].map(value => height - Math.ceil(value / this.peak * (height - 4)));
      pen.fillStyle = colour(name);
      pen.fillRect(x, top, px, bottom - top);
    };
    const bar = (slice, minPx) => {
      const [x, px] = this.extent({ first: slice, end: slice + 1 }, minPx);
      let low = 0;
      fill("line", x, px, 0, this.totals[slice]);
      this.parts.forEach((part, i) => fill(part.colour, x, px, low, low += this.shown[i][slice]));
      fill("match", x, px, 0, this.matched[slice]);
    };

    for (const { range } of spikes)
      fill("spike", ...this.extent(range, 2 * SPIKE_MIN_PX), 0, 2 * this.peak);
    this.paintSlices(pen, colour, spikes, bar);
  }

  // Draws each slice's bar, wider in a spike that would be too narrow to see, and then the gaps and the range.
  paintSlices(pen, colour, spikes, bar) {
    const { clientWidth: width, clientHeight: height } = pen.canvas;

    this.totals.forEach((_, slice) => bar(slice, 0));
    for (const [since, until] of this.tree.data.timeline.gaps_ms)
      this.paintGap(pen, colour, Math.max(this.xOf(since), 0), Math.min(this.xOf(until), width));
    for (const { range } of spikes.filter(({ range }) => this.extent(range, 0)[1] < SPIKE_MIN_PX))
      for (let slice = range.first; slice < range.end; slice++)
        bar(slice, SPIKE_MIN_PX);
    if (this.tree.isWhole)
      return;

    const [x, px] = this.extent(this.tree.range, 2 * SPIKE_MIN_PX);
    Object.assign(pen, { fillStyle: colour("panel"), globalAlpha: 0.6 });
    pen.fillRect(0, 0, x, height);
    pen.fillRect(x + px, 0, width, height);
    Object.assign(pen, { strokeStyle: colour("accent"), globalAlpha: 1, lineWidth: 2 });
    pen.strokeRect(x, 1, px, height - 2);
  }

  paintGap(pen, colour, left, right) {
    const height = pen.canvas.clientHeight;
    if (right <= left)
      return;

    pen.save();
    pen.beginPath();
    pen.rect(left, 0, right - left, height);
    pen.clip();
    Object.assign(pen, { fillStyle: colour("paper"), strokeStyle: colour("others") });
    pen.fill();
    pen.beginPath();
    for (let x = left - left % 8 - height; x < right; x += 8) {
      pen.moveTo(x, height);
      pen.lineTo(x + height, 0);
    }
    pen.stroke();
    pen.restore();
  }
}
