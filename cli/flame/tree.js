// The call tree and its sums. Nodes are in preorder, so a subtree is a run of indexes, and the root is 0.
export class Tree {
  constructor(data) {
    this.data = data;
    this.size = data.depths.length;
    this.slices = data.timeline?.recorded_ms.length ?? 1;
    this.readFrames();
    this.readNodes();
    this.readCells();
    this.select(0, this.slices, 0);
    this.search(null);
  }

  // A function is one name in one binary, be it called or inlined. Processes and threads count as functions here.
  readFrames() {
    const { data } = this, known = new Map();

    this.functions = [];
    this.hasSleeps = false;
    this.frames = data.frames.map(([name, kind, binary], index) => {
      const isTask = kind === "group" || kind === "thread", isState = kind === "blocked" || kind === "preempted";
      const place = binary || (kind === "kernel" ? "[kernel]" : "");
      const key = `${index === 0 ? "root" : isTask ? kind : ""}\n${place}\n${name}`;
      const frame = { name, kind, binary, index, key };

      // As in perfrec report, a thread's state is a function only in folded stacks.
      const isCode = !isTask && kind !== "merged" && !(isState && data.timeline);
      if (!known.has(key))
        known.set(key, this.functions[known.size] = { index: known.size, name, kind, binary: place, frame, isCode });
      this.hasSleeps ||= isState;
      frame.function = known.get(key);
      return frame;
    });
    // What a function's sums lack because the page had no room for all of its nodes.
    for (const [frame, self, total, selfBefore, totalBefore] of data.merged)
      this.frames[frame].function.merged = { self, total, selfBefore, totalBefore };
  }

  readNodes() {
    const { depths, nodes } = this.data, path = [];

    this.parent = new Int32Array(this.size);
    this.end = new Int32Array(this.size);
    this.functionOf = new Int32Array(this.size);
    depths.forEach((depth, node) => {
      this.parent[node] = depth > 0 ? path[depth - 1] : -1;
      this.end[node] = node + 1;
      this.functionOf[node] = this.frames[nodes[node]].function.index;
      path[depth] = node;
    });
    for (let node = this.size - 1; node > 0; node--)
      this.end[this.parent[node]] = Math.max(this.end[this.parent[node]], this.end[node]);
  }

  // A node's cells are pairs: how many slices of time lie since its previous cell, and a weight.
  readCells() {
    const count = this.data.cells.reduce((sum, pairs) => sum + pairs.length / 2, 0);
    const cells = { nodes: new Int32Array(count), slices: new Int32Array(count), weights: new Float64Array(count) };
    let next = 0;

    this.data.cells.forEach((pairs, node) => {
      for (let i = 0, slice = 0; i < pairs.length; i += 2, next++) {
        cells.nodes[next] = node;
        cells.slices[next] = slice += pairs[i];
        cells.weights[next] = pairs[i + 1];
      }
    });
    this.cells = cells;
  }

  frame(node) {
    return this.frames[this.data.nodes[node]];
  }

  // The nodes at which a stack ends, at any time or in the baseline.
  get leaves() {
    return this.foundLeaves ??= new Int32Array(this.size).map((_, node) => node)
      .filter(node => this.data.cells[node].length > 0 || this.data.before?.[node] > 0);
  }

  sum(self) {
    const total = new Float64Array(self);
    for (let node = this.size - 1; node > 0; node--)
      total[this.parent[node]] += total[node];
    return { self, total };
  }

  // Whether the node is in the process or thread that is shown alone. Without one, all are.
  isShown(node) {
    return node >= this.only && node < this.end[this.only];
  }

  // Shares stay those of all processes, so that a function has the same figures in every view.
  sumShown(self) {
    return { ...this.sum(self.map((weight, node) => this.isShown(node) ? weight : 0)),
             all: self.reduce((sum, weight) => sum + weight, 0) };
  }

  // Counts only the slices from the first up to, but not including, the end, and only the stacks through one node.
  select(first, end, only) {
    if (first === this.range?.first && end === this.range.end && only === this.only)
      return;

    const { nodes, slices, weights } = this.cells, self = new Float64Array(this.size), { timeline } = this.data;
    for (let i = 0; i < nodes.length; i++)
      if (slices[i] >= first && slices[i] < end)
        self[nodes[i]] += weights[i];
    if (only !== this.only) {
      this.only = only;
      this.before = this.data.before ? this.sumShown(this.data.before) : null;
    }
    this.after = this.sumShown(self);
    this.range = { first, end };
    this.isWhole = end - first === this.slices;
    this.recordedMs = this.isWhole ? timeline?.whole_recorded_ms :
      timeline.recorded_ms.slice(first, end).reduce((sum, ms) => sum + ms);
  }

  // Whether a weight can be told in CPUs or, with sleeps, in threads.
  get hasRates() {
    return this.data.timeline?.ms_each > 0 && this.data.timeline.whole_recorded_ms > 0;
  }

  rateOf(weight) {
    return this.recordedMs > 0 ? weight * this.data.timeline.ms_each / this.recordedMs : 0;
  }

  // Two weights in what is compared, such as CPUs. Sampling noise is judged as in comparison.c.
  change(weight, weightBefore) {
    const { comparison, timeline } = this.data, beforeDivisor = comparison.before.divisor;
    const divisor = (comparison.unit === "%" ? this.after.all / 100 :
      comparison.after.divisor * this.recordedMs / timeline.whole_recorded_ms) || 1;
    const before = weightBefore / beforeDivisor, after = weight / divisor;
    const pooled = (weightBefore + weight) / (beforeDivisor + divisor);
    const variance = pooled * (comparison.before.step / beforeDivisor + comparison.after.step / divisor);
    const isUnrecorded = this.recordedMs === 0 && !this.isWhole;

    return { before, after, difference: after - before,
             withinNoise: isUnrecorded || Math.abs(after - before) <= 2 * Math.sqrt(variance) };
  }

  // Takes a flag for each function, or null. Marks the nodes with a match among their callers, or their callees.
  search(matches) {
    if (matches === this.matches)
      return;
    this.matches = matches;
    this.inMatch = new Uint8Array(this.size);
    for (let node = 1; matches && node < this.size; node++)
      this.inMatch[node] = matches[this.functionOf[node]] | this.inMatch[this.parent[node]];
    this.callsMatch = new Uint8Array(this.size);
    for (let node = this.size - 1; matches && node > 0; node--)
      this.callsMatch[this.parent[node]] |= matches[this.functionOf[node]] | this.callsMatch[node];
  }

  isMatch(frame) {
    return frame.index > 0 && this.matches?.[frame.function.index] === 1;
  }
}
