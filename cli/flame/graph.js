// Draws branches as boxes, each above its caller. Only the rows in sight are painted.
import { LETTER_PX, MONOSPACE, beginDrawing, byId, clamp, onKeys, showTooltip } from "./drawing.js";
import { percent, quantity, rate, ratio, signed } from "./figures.js";
import { KINDS, fitName } from "./names.js";

const ROW_PX = 18;
const NARROWEST_PX = 0.5;
const CURSOR_MIN_PX = 5;
const ROWS_BEFORE_ZOOM = 2;
const TOOLTIP_LETTERS = 300;

export class Graph {
  constructor(tree, onZoom) {
    Object.assign(this, { tree, rows: [], scroller: byId("graph"), canvas: byId("frames") });

    this.scroller.addEventListener("scroll", () => this.paint());
    this.canvas.addEventListener("pointerleave", event => showTooltip(event, null));
    this.canvas.addEventListener("pointermove", event => {
      const box = this.boxAt(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      showTooltip(event, box && this.describe(box.branch, TOOLTIP_LETTERS));
    });
    this.canvas.addEventListener("click", event => {
      showTooltip(event, null);
      onZoom(this.boxAt(event)?.branch ?? this.zoom);
    });
    const onward = () => this.moveTo(this.widestChild()), back = () => this.moveTo(this.cursor.parent ?? this.cursor);
    onKeys(this.scroller, {
      ArrowUp: () => this.zoom.hangs ? back() : onward(),
      ArrowDown: () => this.zoom.hangs ? onward() : back(),
      ArrowLeft: () => this.moveTo(this.neighbour(-1)),
      ArrowRight: () => this.moveTo(this.neighbour(1)),
      Enter: () => onZoom(this.cursor),
      Escape: () => {
        onZoom(null);
        this.moveTo(this.zoom);
      },
    });
  }

  // How much is scrolled out of sight at the root's end.
  get scrolledPx() {
    const { scrollHeight, clientHeight, scrollTop } = this.scroller;
    return this.zoom?.hangs ? scrollTop : scrollHeight - clientHeight - scrollTop;
  }

  set scrolledPx(px) {
    this.scroller.scrollTop = this.zoom.hangs ? px : this.scroller.scrollHeight - this.scroller.clientHeight - px;
    this.keptPx = this.scrolledPx;
  }

  show(zoom, sums) {
    const isNew = zoom !== this.zoom;

    Object.assign(this, { zoom, sums, cursor: isNew ? zoom : this.cursor });
    this.layOut();
    this.scrolledPx = isNew ? (zoom.depth - ROWS_BEFORE_ZOOM) * ROW_PX : this.keptPx;
    this.paint();
    this.showStatus();
  }

  boxOf(branch) {
    return this.rows[branch.depth]?.find(box => box.branch === branch);
  }

  boxAt(event) {
    const { left, top, bottom } = this.canvas.getBoundingClientRect(), x = event.clientX - left;
    const fromRootPx = this.zoom.hangs ? event.clientY - top : bottom - event.clientY;
    const depth = Math.floor((fromRootPx + this.scrolledPx) / ROW_PX);
    const boxes = [...depth === this.cursor.depth ? [this.cursorBox] : [], ...this.rows[depth] ?? []];
    return boxes.find(box => x >= box.x && x < box.x + box.width);
  }

  get cursorBox() {
    const box = this.boxOf(this.cursor), width = Math.max(box.width, CURSOR_MIN_PX);
    return { ...box, x: Math.min(box.x, this.canvas.clientWidth - width), width };
  }

  widestChild() {
    const children = (this.rows[this.cursor.depth + 1] ?? []).filter(box => box.branch.parent === this.cursor);
    return children.sort((a, b) => b.width - a.width)[0]?.branch ?? this.cursor;
  }

  neighbour(step) {
    const row = this.rows[this.cursor.depth];
    return row[row.findIndex(box => box.branch === this.cursor) + step]?.branch ?? this.cursor;
  }

  moveTo(branch) {
    const px = branch.depth * ROW_PX, marginPx = Math.min(ROWS_BEFORE_ZOOM * ROW_PX, this.scroller.clientHeight / 4);

    this.cursor = branch;
    if (!this.boxOf(branch))
      this.layOut();
    this.scrolledPx = clamp(this.keptPx, px + ROW_PX + marginPx - this.scroller.clientHeight, px - marginPx);
    this.paint();
    this.showStatus();
  }

  figures(branch) {
    const { tree } = this, { unit, comparison, timeline } = tree.data, bound = branch.isLowerBound ? "at least " : "";
    const share = (weight, sums) => `${bound}${quantity(weight, unit)} (${percent(weight, sums.all)})`;
    const after = branch.total(tree.after);

    if (!tree.before) {
      const use = weight => share(weight, tree.after) +
        (tree.hasRates ? `, ${rate(tree.rateOf(weight))} ${timeline.rate_unit}` : "");
      if (!branch.hangs)
        return [`Total: ${use(after)}`, `Self: ${use(branch.self(tree.after))}`];
      return [`${!branch.parent ? "Total" : branch.parent.frame.index === 0 ? "Self" : "On this path"}: ${use(after)}`];
    }

    const before = branch.total(tree.before), change = tree.change(after, before), isShare = comparison.unit === "%";
    const side = (value, weight, sums) => isShare ? share(weight, sums) :
      `${bound}${rate(value)} ${comparison.unit} (${quantity(weight, unit)})`;
    const difference = signed(change.difference, value =>
      isShare ? `${value.toFixed(2)} points` : `${rate(value)} ${comparison.unit}`);
    return [`Before: ${side(change.before, before, tree.before)}`, `After: ${side(change.after, after, tree.after)}`,
            `Change${bound && " without merged frames"}: ${difference} (${ratio(change)})` +
              (change.withinNoise ? ", within sampling noise" : "")];
  }

  // The name and its kind share the room.
  describe(branch, letters) {
    const { kind, binary, index } = branch.frame;
    const place = binary && `, in ${fitName({ name: binary, kind: "unknown" }, Math.floor(letters / 4))}`;
    const kinds = index > 0 ? [KINDS[kind] + place] : [];
    return [fitName(branch.frame, Math.max(8, letters - (kinds[0]?.length ?? 0) - 6)), ...kinds,
            ...this.figures(branch)];
  }

  showStatus() {
    const status = byId("status");
    status.textContent = this.describe(this.cursor, Math.floor(status.clientWidth / LETTER_PX)).join(" · ");
  }

  // The zoomed branch keeps its place even if the range has none of it. So does the cursor, however narrow.
  layOut() {
    const { tree, sums, zoom } = this, width = this.canvas.clientWidth, scale = width / (zoom.total(sums) || 1);
    const toCursor = new Set(this.cursor.path), queue = [{ branch: zoom, x: 0, width }];
    const add = box => {
      box.change = tree.before && tree.change(box.branch.total(tree.after), box.branch.total(tree.before));
      (this.rows[box.branch.depth] ??= []).push(box);
    };

    this.rows = [];
    this.largestChange = 0;
    for (let branch = zoom.parent; branch; branch = branch.parent)
      add({ branch, x: 0, width });
    for (const box of queue) {
      const boxes = [];
      let x = box.x;

      add(box);
      this.largestChange = Math.max(this.largestChange, Math.abs(box.change?.difference ?? 0));
      for (const branch of box.branch.children) {
        const width = branch.total(sums) * scale;
        if (width >= NARROWEST_PX || toCursor.has(branch))
          boxes.push({ branch, x, width });
        x += width;
      }
      // Callers have no order of their own, and are read as a ranking.
      if (zoom.hangs)
        boxes.sort((a, b) => b.width - a.width).reduce((left, next) => (next.x = left) + next.width, box.x);
      queue.push(...boxes);
    }
    byId("overflow").style.height = `${Math.max(0, this.rows.length * ROW_PX - this.scroller.clientHeight)}px`;
  }

  // The colours of a box, from the bottom up, each with its opacity.
  coats({ branch, change }) {
    const { frame } = branch;

    if (this.tree.isMatch(frame))
      return [["match", 1]];
    if (!change)
      return [[frame.kind, branch.depth < this.zoom.depth ? 0.45 : 1 - 0.06 * (frame.index % 4)]];
    const strength = change.withinNoise ? 0 : clamp(Math.abs(change.difference) / this.largestChange, 0.15, 1);
    return [["same", 1], [change.difference > 0 ? "more" : "less", strength]];
  }

  paint() {
    const [pen, colour] = beginDrawing(this.canvas), height = this.canvas.clientHeight;
    const scrolledPx = this.keptPx = height > 0 ? this.scrolledPx : this.keptPx;
    const topOf = depth => this.zoom.hangs ? depth * ROW_PX - scrolledPx : height + scrolledPx - (depth + 1) * ROW_PX;

    pen.font = MONOSPACE;
    for (const row of this.rows.slice(Math.max(0, scrolledPx / ROW_PX), (scrolledPx + height) / ROW_PX + 1))
      for (const box of row) {
        const { branch, x, width } = box, y = topOf(branch.depth), room = Math.floor((width - 8) / LETTER_PX);

        for (const [name, opacity] of this.coats(box)) {
          pen.fillStyle = colour(name);
          pen.globalAlpha = opacity;
          pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW_PX - 1);
        }
        pen.globalAlpha = 1;
        pen.fillStyle = colour("ink");
        if (room >= Math.min(3, branch.frame.name.length))
          pen.fillText(fitName(branch.frame, room), x + 4, y + 13, width - 8);
      }
    if (this.cursor.parent) {
      const { x, width } = this.cursorBox;
      Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 2 });
      pen.strokeRect(x + 1, topOf(this.cursor.depth) + 1, width - 3, ROW_PX - 3);
    }
    if (this.zoom.total(this.sums) === 0) {
      pen.fillStyle = colour("faint");
      pen.fillText("This frame has nothing in the time that is shown.", 4, topOf(this.zoom.depth + 1) + 13);
    }
  }
}
