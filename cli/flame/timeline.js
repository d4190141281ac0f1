// The timeline's labels, its spikes, and the picking of a range. A range is the slices from first to before end.
import { Bars } from "./bars.js";
import { byId, clamp, cycle, legendEntry, onKeys, showTooltip, textElement } from "./drawing.js";
import { quantity, rate } from "./figures.js";
import { Strips } from "./strips.js";
import { Slices } from "./time.js";

const SPIKE_NEAR_PX = 8;
const MARKER_PX = 20;
const TICK_PX = 110;
const DRAG_MIN_PX = 3;

export class Timeline {
  constructor(tree, processes, { onPick, onZoom }) {
    const { timeline } = tree.data, slices = new Slices(timeline);
    const canvas = byId("timeline"), bars = new Bars(tree, processes, slices, canvas);

    Object.assign(this, { tree, slices, canvas, bars, strips: new Strips(timeline.vitals, bars) });
    this.pick = (range, gesture) => onPick(slices.rangeText(range), gesture);
    this.spikes = timeline.spikes
      .map((spike, i) => ({ ...spike, number: i + 1, range: slices.covering(spike.since_ms, spike.until_ms) }))
      .filter(({ range }) => range);
    byId("time").hidden = false;
    byId("peak").textContent = `Peak: ${this.use(bars.peak)}`;
    byId("day").textContent = slices.day;
    this.showLegend(onZoom);
    this.showSpikes();
    this.listenToPointer(canvas);
    this.listenToPointer(byId("vitals"));
    onKeys(canvas, {
      ArrowLeft: event => this.step(-1, event.shiftKey),
      ArrowRight: event => this.step(1, event.shiftKey),
      Escape: () => this.clear(),
    });
  }

  use(weightPerMs) {
    const { unit, timeline } = this.tree.data;
    return timeline.ms_each > 0 ? `${rate(weightPerMs * timeline.ms_each)} ${timeline.rate_unit}` :
      `${quantity(weightPerMs * 1000, unit)}/s`;
  }

  showLegend(onZoom) {
    for (const { name, colour, branch } of this.bars.parts) {
      const entry = byId("series").appendChild(legendEntry(branch ? "button" : "span", name, colour));
      entry.addEventListener("click", () => branch && onZoom(branch));
    }
    if (this.tree.data.timeline.gaps_ms.length > 0)
      byId("series").append(textElement("span", "not recorded", "swatch gap"));
  }

  showSpikes() {
    for (const spike of this.spikes) {
      const marker = spike.marker = byId("spikes").appendChild(textElement("button", spike.number));
      marker.id = `spike-${spike.number}`;
      marker.ariaLabel = this.describeSpike(spike).join(", ");
      marker.addEventListener("click", () => this.pick(spike.range));
      marker.addEventListener("pointermove", event => showTooltip(event, this.describeSpike(spike)));
      marker.addEventListener("pointerleave", event => showTooltip(event, null));
    }
    byId("spikes").hidden = this.spikes.length === 0;
  }

  describeSpike(spike) {
    return [`${spike.is_step ? "Step" : "Spike"} ${spike.number}`, ...[spike.text, ...spike.symptoms].filter(Boolean),
            this.slices.between(spike.since_ms, spike.until_ms)];
  }

  describeAt(event) {
    const ms = this.timeAt(event), slice = this.slices.at(ms), { edges } = this.slices, spike = this.spikeAt(event);
    const gap = this.tree.data.timeline.gaps_ms.find(([since, until]) => since <= ms && ms < until);
    const { parts, whole, totals } = this.bars;

    if (spike)
      return this.describeSpike(spike);
    if (gap)
      return [this.slices.between(...gap), "Not recorded"];
    const time = this.slices.between(edges[slice], edges[slice + 1]);
    if (event.currentTarget !== this.canvas)
      return [time, ...this.strips.describe(slice)];
    return [time, this.use(totals[slice]),
            ...parts.map(({ name }, i) => whole[i][slice] > 0 && `${name}: ${this.use(whole[i][slice])}`)
              .filter(Boolean).reverse()];
  }

  timeAt(event) {
    const { left, width } = this.canvas.getBoundingClientRect();
    return this.slices.startMs + (event.clientX - left) / width * this.slices.lengthMs;
  }

  // A spike that is too short to be hit takes the clicks near it.
  spikeAt(event) {
    const x = this.bars.xOf(this.timeAt(event));
    return this.spikes.find(spike =>
      [spike.since_ms, spike.until_ms].every(ms => Math.abs(this.bars.xOf(ms) - x) <= SPIKE_NEAR_PX));
  }

  listenToPointer(element) {
    const { slices } = this;
    let drag = null;

    element.addEventListener("pointerdown", event => {
      if (event.button !== 0)
        return;
      element.setPointerCapture(event.pointerId);
      drag = { slice: slices.at(this.timeAt(event)), x: event.clientX, hasBegun: false };
      this.pick(this.spikeAt(event)?.range ?? { first: drag.slice, end: drag.slice + 1 }, drag);
    });
    element.addEventListener("pointermove", event => {
      const slice = slices.at(this.timeAt(event));
      if (drag && (drag.hasBegun ||= Math.abs(event.clientX - drag.x) >= DRAG_MIN_PX))
        this.pick({ first: Math.min(drag.slice, slice), end: Math.max(drag.slice, slice) + 1 }, drag);
      showTooltip(event, this.describeAt(event));
    });
    element.addEventListener("lostpointercapture", () => drag = null);
    element.addEventListener("click", () => this.canvas.focus({ focusVisible: false }));
    element.addEventListener("pointerleave", event => showTooltip(event, null));
    element.addEventListener("dblclick", () => this.clear());
  }

  clear() {
    this.pick({ first: 0, end: this.slices.count });
  }

  step(by, resizes) {
    const { first, end } = this.tree.range, { count } = this.slices;

    if (resizes)
      this.pick({ first, end: clamp(end + by, first + 1, count) }, this);
    else if (this.tree.isWhole)
      this.pick(by > 0 ? { first: 0, end: 1 } : { first: count - 1, end: count }, this);
    else if (first + by >= 0 && end + by <= count)
      this.pick({ first: first + by, end: end + by }, this);
  }

  get pickedSpike() {
    return this.spikes.find(({ range }) => range.first === this.tree.range.first && range.end === this.tree.range.end);
  }

  stepSpikes(by) {
    if (this.spikes.length > 0)
      this.pick(this.spikes[cycle(this.spikes.indexOf(this.pickedSpike), by, this.spikes.length)].range);
  }

  show(branch) {
    const { tree } = this, { edges } = this.slices, { first, end } = tree.range, spike = this.pickedSpike;
    const [name, ...lines] = spike ? this.describeSpike(spike) : [];

    this.bars.select(branch);
    this.bars.paint(this.spikes);
    this.strips.show(this.spikes);
    this.showAxis();
    this.placeMarkers();
    byId("range").textContent = tree.isWhole ? "Drag to pick a range" : [
      `${this.slices.between(edges[first], edges[end])}: ` +
        (tree.recordedMs + tree.after.all > 0 ? quantity(tree.after.all, tree.data.unit) : "not recorded"),
      ...spike ? [`${name}: ${lines.slice(0, -1).join("; ")}`] : [],
    ].join(" · ");
    byId("range").classList.toggle("wraps", spike?.symptoms.length > 0);
  }

  showAxis() {
    const width = this.canvas.clientWidth;

    byId("axis").replaceChildren(...this.slices.ticks(width / TICK_PX).map(({ ms, label }) => {
      const tick = textElement("span", this.bars.xOf(ms) + 8 * label.length < width ? label : "");
      tick.style.left = `${Math.min(this.bars.xOf(ms), width - 4)}px`;
      return tick;
    }));
  }

  // Above their spikes, as far as they leave each other room.
  placeMarkers() {
    const width = this.canvas.clientWidth, stepPx = Math.min(MARKER_PX, (width - MARKER_PX) / this.spikes.length);
    let left = -stepPx;

    [...this.spikes].sort((a, b) => a.since_ms - b.since_ms).forEach((spike, i, all) => {
      const x = this.bars.xOf(spike.is_step ? spike.since_ms : (spike.since_ms + spike.until_ms) / 2) - MARKER_PX / 2;
      left = clamp(x, left + stepPx, width - MARKER_PX - (all.length - 1 - i) * stepPx);
      spike.marker.style.left = `${left}px`;
      spike.marker.ariaPressed = spike === this.pickedSpike;
    });
  }
}
