// Use over time, as one bar for each slice. The range is the slices from first up to, but not including, end.
class Timeline {
  constructor(tree, onChange) {
    Object.assign(this, tree.data.timeline, { tree, onChange, first: 0, canvas: byId("timeline") });
    this.end = this.slices;
    this.hasSleeps = tree.data.frames.some(([, kind]) => kind === "blocked" || kind === "preempted");
    this.bars = this.sum(() => true);
    this.peak = Math.max(...this.bars);

    byId("time").hidden = false;
    byId("peak").textContent = `Peak: ${this.use(this.peak)}`;
    byId("start").textContent = this.when(0, true);
    byId("end").textContent = this.when(this.slices, true);

    let anchor = null;
    this.canvas.addEventListener("pointerdown", event => {
      if (event.button !== 0)
        return;
      this.canvas.setPointerCapture(event.pointerId);
      anchor = this.sliceAt(event);
      this.pick(anchor, anchor + 1);
    });
    this.canvas.addEventListener("pointermove", event => {
      const slice = this.sliceAt(event);
      if (anchor !== null)
        this.pick(Math.min(anchor, slice), Math.max(anchor, slice) + 1);
      showTooltip(event, [this.when(slice, true), this.use(this.bars[slice])]);
    });
    for (const name of ["pointerup", "pointercancel"])
      this.canvas.addEventListener(name, () => anchor = null);
    this.canvas.addEventListener("pointerleave", event => showTooltip(event, null));
    this.canvas.addEventListener("dblclick", () => this.clear());
    onKeys(this.canvas, {
      ArrowLeft: event => this.step(-1, event.shiftKey),
      ArrowRight: event => this.step(1, event.shiftKey),
      Escape: () => this.clear(),
    });
  }

  get isWhole() {
    return this.end - this.first === this.slices;
  }

  sum(counts) {
    const bars = new Float64Array(this.slices);
    this.tree.eachCell((node, slice, weight) => bars[slice] += counts(node) ? weight : 0);
    return bars;
  }

  use(weight) {
    return this.ms_each > 0 ? `${number(weight * this.ms_each / this.slice_ms)} ${this.rate_unit}`
                            : `${number(weight * 1000 / this.slice_ms)} ${this.tree.data.unit}/s`;
  }

  // In the reader's time zone.
  when(slice, withDate) {
    const ms = this.start_ms + slice * this.slice_ms;
    if (!this.wall_clock)
      return `${(slice * this.slice_ms / 1000).toFixed(3)} s`;
    const date = withDate || this.slices * this.slice_ms > 12 * 3600e3;
    return new Date(ms).toLocaleString("sv-SE", {
      ...date && { year: "numeric", month: "2-digit", day: "2-digit" },
      ...withDate && { timeZoneName: "short" },
      ...this.slice_ms % 1000 !== 0 && { fractionalSecondDigits: 3 },
      hour: "2-digit", minute: "2-digit", second: "2-digit",
    }).replace(",", ".").replace("−", "-");
  }

  sliceAt(event) {
    const { left, width } = this.canvas.getBoundingClientRect();
    return clamp(Math.floor((event.clientX - left) / width * this.slices), 0, this.slices - 1);
  }

  pick(first, end) {
    if (first === this.first && end === this.end)
      return;
    Object.assign(this, { first, end });
    this.tree.select(first, end);
    this.onChange();
  }

  clear() {
    this.pick(0, this.slices);
  }

  step(by, resizes) {
    if (resizes)
      this.pick(this.first, clamp(this.end + by, this.first + 1, this.slices));
    else if (this.isWhole)
      this.pick(by > 0 ? 0 : this.slices - 1, by > 0 ? 1 : this.slices);
    else if (this.first + by >= 0 && this.end + by <= this.slices)
      this.pick(this.first + by, this.end + by);
  }

  // Within each bar, it shows the part of the frame that is zoomed to, and of that the part that matches.
  paint(zoom) {
    const { tree } = this, [pen, colour] = beginDrawing(this.canvas);
    const height = this.canvas.clientHeight, slicePx = this.canvas.clientWidth / this.slices;
    const edge = slice => Math.round(slice * slicePx);
    const inZoom = node => node >= zoom && node < tree.end[zoom];
    const isOf = (node, ...kinds) => kinds.includes(tree.data.frames[tree.data.nodes[node]][1]);
    // Each is painted over the one before, which stacks running, preempted and blocked time from the bottom up.
    const layers = {
      line: this.bars,
      ...this.hasSleeps && {
        blocked: this.sum(inZoom),
        preempted: this.sum(n => inZoom(n) && !isOf(n, "blocked")),
      },
      bar: this.sum(n => inZoom(n) && !(this.hasSleeps && isOf(n, "blocked", "preempted"))),
      match: this.sum(n => inZoom(n) && tree.inMatch[n]),
    };

    for (const [name, bars] of Object.entries(layers)) {
      pen.fillStyle = colour(name);
      bars.forEach((weight, slice) => {
        const px = Math.ceil(weight / this.peak * (height - 4));
        pen.globalAlpha = slice >= this.first && slice < this.end ? 1 : 0.3;
        pen.fillRect(edge(slice), height - px, edge(slice + 1) - edge(slice), px);
      });
    }
    pen.globalAlpha = 1;
    pen.strokeStyle = colour("accent");
    pen.lineWidth = 2;
    if (!this.isWhole)
      pen.strokeRect(edge(this.first), 1, edge(this.end) - edge(this.first), height - 2);
    byId("range").textContent = this.isWhole ? "Drag to pick a range" :
      `${this.when(this.first)} to ${this.when(this.end)}: ${quantity(tree.after.total[0], tree.data.unit)}`;
  }
}
