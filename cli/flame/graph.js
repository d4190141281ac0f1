const ROW_PX = 18;
const NARROWEST_PX = 0.5;

// A language's functions differ at the end of their names, so packages, modules and classes are dropped first.
function fitName({ name, kind }, room) {
  for (let scope; kind === "language" && name.length > room && (scope = /^[^(./:]*[./:](?=.)/.exec(name));)
    name = name.slice(scope[0].length);
  return name.length > room ? `${name.slice(0, room - 1)}…` : name;
}

// The frames, with the root at the bottom. Only the rows in sight are painted.
class Graph {
  constructor(tree, onChange) {
    Object.assign(this, { tree, onChange, zoom: 0, cursor: 0, showsBefore: false, rows: [] });
    this.scroller = byId("graph");
    this.canvas = byId("frames");

    this.scroller.addEventListener("scroll", () => this.paint());
    this.canvas.addEventListener("pointerleave", event => showTooltip(event, null));
    this.canvas.addEventListener("pointermove", event => {
      const box = this.boxAt(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      showTooltip(event, box && this.describe(box.node));
    });
    this.canvas.addEventListener("click", event => {
      showTooltip(event, null);
      this.zoomTo(this.boxAt(event)?.node ?? this.zoom);
    });
    onKeys(this.scroller, {
      ArrowUp: () => this.moveTo(this.widestChild(this.cursor)),
      ArrowDown: () => this.moveTo(this.cursor > 0 ? tree.parent[this.cursor] : 0),
      ArrowLeft: () => this.moveTo(this.neighbour(-1)),
      ArrowRight: () => this.moveTo(this.neighbour(1)),
      Enter: () => this.zoomTo(this.cursor),
      Escape: () => this.zoomTo(0),
    });
  }

  get sums() {
    return this.showsBefore ? this.tree.before : this.tree.after;
  }

  get hiddenBelowPx() {
    return this.scroller.scrollHeight - this.scroller.clientHeight - this.scroller.scrollTop;
  }

  set hiddenBelowPx(px) {
    this.scroller.scrollTop = this.scroller.scrollHeight - this.scroller.clientHeight - px;
  }

  rowOf(node) {
    return this.rows[this.tree.data.depths[node]] ?? [];
  }

  boxAt(event) {
    const { left, bottom } = this.canvas.getBoundingClientRect();
    const row = this.rows[Math.floor((bottom - event.clientY + this.hiddenBelowPx) / ROW_PX)];
    return row?.find(box => event.clientX - left >= box.x && event.clientX - left < box.x + box.width);
  }

  widestChild(node) {
    const above = this.rowOf(node + 1).filter(box => this.tree.parent[box.node] === node);
    return above.sort((a, b) => b.width - a.width)[0]?.node ?? node;
  }

  neighbour(step) {
    const row = this.rowOf(this.cursor);
    return row[row.findIndex(box => box.node === this.cursor) + step]?.node ?? this.cursor;
  }

  moveTo(node) {
    const px = this.tree.data.depths[node] * ROW_PX;
    this.cursor = node;
    this.hiddenBelowPx = clamp(this.hiddenBelowPx, px + ROW_PX - this.scroller.clientHeight, px);
    this.onChange();
  }

  zoomTo(node) {
    this.zoom = node;
    this.layOut();
    this.moveTo(node);
  }

  describe(node) {
    const { tree } = this, { name, kind, binary } = tree.frame(node);
    const share = (weight, sums) => `${quantity(weight, tree.data.unit)} (${percent(weight, sums.total[0])})`;
    const lines = [name];

    if (kind !== "group")
      lines.push(binary ? `${KINDS[kind]}, in ${binary}` : KINDS[kind]);
    if (!tree.before)
      return [...lines, `Total: ${share(tree.after.total[node], tree.after)}`,
              `Self: ${share(tree.after.self[node], tree.after)}`];

    const { unit } = tree.data.comparison, { before, after, difference, withinNoise } = tree.change(node);
    const side = (value, sums) => unit === "%" ? share(sums.total[node], sums) :
      `${rate(value)} ${unit} (${quantity(sums.total[node], tree.data.unit)})`;
    const amount = unit === "%" ? `${difference.toFixed(2)} points` : `${rate(difference)} ${unit}`;
    return [...lines, `Before: ${side(before, tree.before)}`, `After: ${side(after, tree.after)}`,
            `Change: ${difference > 0 ? "+" : ""}${amount} (${ratio(before, after)})` +
              (withinNoise ? ", within sampling noise" : "")];
  }

  layOut() {
    const { tree } = this, { total } = this.sums, width = this.canvas.clientWidth, belowPx = this.hiddenBelowPx;
    const add = box => (this.rows[tree.data.depths[box.node]] ??= []).push(box);

    while (this.zoom > 0 && total[this.zoom] === 0)
      this.zoom = tree.parent[this.zoom];
    this.rows = [];
    this.largestChange = 0;
    for (let node = tree.parent[this.zoom]; node >= 0; node = tree.parent[node])
      add({ node, x: 0, width });

    const scale = width / (total[this.zoom] || 1);
    const queue = [{ node: this.zoom, x: 0, width }];
    for (const box of queue) {
      let x = box.x;
      add(box);
      if (tree.before)
        this.largestChange = Math.max(this.largestChange, Math.abs(tree.change(box.node).difference));
      for (const node of tree.children(box.node)) {
        if (total[node] * scale >= NARROWEST_PX)
          queue.push({ node, x, width: total[node] * scale });
        x += total[node] * scale;
      }
    }
    if (!this.rowOf(this.cursor).some(box => box.node === this.cursor))
      this.cursor = this.zoom;
    byId("overflow").style.height = `${Math.max(0, this.rows.length * ROW_PX - this.scroller.clientHeight)}px`;
    this.hiddenBelowPx = belowPx;
  }

  // The colours of a frame, from the bottom up, each with its opacity.
  coats(node) {
    const { tree } = this;

    if (tree.matches[node])
      return [["match", 1]];
    if (!tree.before)
      return [[tree.frame(node).kind, node < this.zoom ? 0.45 : 1 - 0.06 * (tree.data.nodes[node] % 4)]];
    const { difference, withinNoise } = tree.change(node);
    const strength = withinNoise ? 0 : clamp(Math.abs(difference) / this.largestChange, 0.15, 1);
    return [["same", 1], [difference > 0 ? "more" : "less", strength]];
  }

  paint() {
    const [pen, colour] = beginDrawing(this.canvas);
    const height = this.canvas.clientHeight, belowPx = this.hiddenBelowPx;

    pen.font = "12px ui-monospace, monospace";
    pen.strokeStyle = colour("ink");
    const letterPx = pen.measureText("m").width;
    this.rows.forEach((row, depth) => {
      const y = height + belowPx - (depth + 1) * ROW_PX;
      if (y <= -ROW_PX || y >= height)
        return;
      for (const { node, x, width } of row) {
        for (const [name, opacity] of this.coats(node)) {
          pen.fillStyle = colour(name);
          pen.globalAlpha = opacity;
          pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW_PX - 1);
        }
        pen.globalAlpha = 1;
        if (node === this.cursor && node > 0)
          pen.strokeRect(x + 0.5, y + 0.5, width - 2, ROW_PX - 2);

        const room = Math.floor((width - 8) / letterPx);
        if (room < 3)
          continue;
        pen.fillStyle = colour("ink");
        pen.fillText(fitName(this.tree.frame(node), room), x + 4, y + 13, width - 8);
      }
    });
  }
}
