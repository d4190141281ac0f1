// The call tree and its sums. Nodes are in preorder, so a subtree is a run of indexes, and the root is 0.
class Tree {
  constructor(data) {
    const n = data.depths.length;
    const path = [];

    this.data = data;
    this.size = n;
    this.parent = new Int32Array(n);
    this.end = Int32Array.from(data.depths, (_, node) => node + 1);
    data.depths.forEach((depth, node) => {
      this.parent[node] = depth > 0 ? path[depth - 1] : -1;
      path[depth] = node;
    });
    for (let node = n - 1; node > 0; node--)
      this.end[this.parent[node]] = Math.max(this.end[this.parent[node]], this.end[node]);
    this.before = data.before ? this.sum(data.before) : null;
    this.select(0, data.timeline?.slices ?? 1);
  }

  frame(node) {
    const [name, kind, binary] = this.data.frames[this.data.nodes[node]];
    return { name, kind, binary };
  }

  sum(self) {
    const total = Float64Array.from(self);
    for (let node = this.size - 1; node > 0; node--)
      total[this.parent[node]] += total[node];
    return { self, total };
  }

  // A node's cells are pairs: how many slices of time lie since its previous cell, and a weight.
  eachCell(visit) {
    this.data.cells.forEach((cells, node) => {
      for (let i = 0, slice = 0; i < cells.length; i += 2)
        visit(node, slice += cells[i], cells[i + 1]);
    });
  }

  // Counts only the slices from the first up to, but not including, the end.
  select(first, end) {
    const self = new Float64Array(this.size);
    this.eachCell((node, slice, weight) => {
      if (slice >= first && slice < end)
        self[node] += weight;
    });
    this.after = this.sum(self);
    if (this.before)
      this.afterDivisor = this.divisorOf(first, end);
  }

  children(node) {
    const children = [];
    for (let child = node + 1; child < this.end[node]; child = this.end[child])
      children.push(child);
    return children;
  }

  // Marks the nodes whose name passes, and those whose stack has such a node, so that recursion counts once.
  search(passes) {
    const frames = this.data.frames.map(([name]) => passes(name));
    this.matches = Uint8Array.from(this.data.nodes, (frame, node) => node > 0 && frames[frame]);
    this.inMatch = this.matches.slice();
    for (let node = 1; node < this.size; node++)
      this.inMatch[node] |= this.inMatch[this.parent[node]];
  }

  matchedWeight(sums, root) {
    let weight = 0;
    for (let node = root; node < this.end[root]; node++)
      weight += this.inMatch[node] * sums.self[node];
    return weight;
  }

  // What makes CPUs, or whatever else is compared, of a weight in these slices.
  divisorOf(first, end) {
    const { comparison, timeline } = this.data;

    if (comparison.unit === "%")
      return this.after.total[0] / 100 || 1;
    if (end - first === timeline.slices)
      return comparison.after.divisor;
    const ms = timeline.recorded_ms.slice(first, end).reduce((sum, slice) => sum + slice);
    return comparison.after.divisor * (ms || timeline.slice_ms) / comparison.recorded_ms;
  }

  // The node's values on both sides. Sampling noise is judged as in comparison.c.
  change(node) {
    const { comparison } = this.data, beforeDivisor = comparison.before.divisor;
    const before = this.before.total[node] / beforeDivisor, after = this.after.total[node] / this.afterDivisor;
    const pooled = (this.before.total[node] + this.after.total[node]) / (beforeDivisor + this.afterDivisor);
    const variance = pooled * (comparison.before.step / beforeDivisor + comparison.after.step / this.afterDivisor);

    return { before, after, difference: after - before, withinNoise: Math.abs(after - before) <= 2 * Math.sqrt(variance) };
  }
}
