// A table with a cursor. Only the rows in sight are elements, so it may have any number.
import { LETTER_PX, clamp, cycle, isSame, onKeys, textElement } from "./drawing.js";

// As in the style sheet.
const LINE_PX = 22;

// A column has a title, a class, text(row, letters), and perhaps a key to sort by.
export class List {
  constructor(scroller, columns, { onMove, onOpen, onSort }) {
    const table = scroller.appendChild(document.createElement("table"));
    Object.assign(this, { scroller, columns, table, rows: [], cursor: -1, drawn: null });

    table.createTHead().insertRow().append(...columns.map(column => this.makeTitle(column, onSort)));
    this.body = table.createTBody();

    const moveTo = (index, gesture) => {
      if (this.rows.length === 0)
        return;
      this.show(this.rows, clamp(index, 0, this.rows.length - 1));
      onMove?.(this.rows[this.cursor], gesture);
    };
    const by = lines => () => moveTo(this.cursor + lines(), this);
    const page = () => Math.max(1, Math.floor(scroller.clientHeight / LINE_PX) - 2);
    const open = () => this.rows[this.cursor] && onOpen(this.rows[this.cursor]);
    this.step = step => moveTo(cycle(this.cursor, step, this.rows.length), this);

    scroller.addEventListener("scroll", () => this.draw());
    this.body.addEventListener("click", event => {
      const line = event.target.closest("[aria-rowindex]");
      if (line)
        moveTo(line.ariaRowIndex - 2);
      if (line && (!onMove || event.detail === 2))
        open();
    });
    onKeys(scroller, {
      ArrowUp: by(() => -1), ArrowDown: by(() => 1), PageUp: by(() => -page()), PageDown: by(page),
      Home: by(() => -Infinity), End: by(() => Infinity),
      Enter: event => event.target === scroller ? open() : event.target.click(),
    });
  }

  makeTitle({ title, className, key }, onSort) {
    const cell = textElement("th", key && onSort ? "" : title, className);

    if (key && onSort) {
      const button = cell.appendChild(textElement("button", title));
      button.id = `sort-${key}`;
      button.addEventListener("click", () => onSort(key));
    }
    return cell;
  }

  showSort(key, rises) {
    this.columns.forEach((column, i) => {
      this.table.rows[0].cells[i].ariaSort = column.key !== key ? null : rises ? "ascending" : "descending";
    });
  }

  // Brings the cursor into sight if it has moved. With -1, there is none.
  show(rows, cursor) {
    const { scroller } = this, hasMoved = cursor !== this.cursor;

    Object.assign(this, { rows, cursor });
    this.table.ariaRowCount = rows.length + 1;
    this.draw();
    if (hasMoved)
      scroller.scrollTop = clamp(scroller.scrollTop, (cursor + 2) * LINE_PX - scroller.clientHeight, cursor * LINE_PX);
    this.draw();
  }

  // Lines that stay are left alone, so that text in them can be selected.
  draw() {
    const { rows, scroller } = this, count = Math.ceil(scroller.clientHeight / LINE_PX) + 1;
    const first = clamp(Math.floor(scroller.scrollTop / LINE_PX), 0, Math.max(0, rows.length - count));
    const state = [rows, first, count, scroller.clientWidth];

    if (!isSame(this.drawn, state)) {
      const letters = Array.from(this.table.rows[0].cells, cell => Math.floor((cell.clientWidth - 14) / LETTER_PX));
      const lines = rows.slice(first, first + count).map((row, i) => this.makeLine(row, first + i, letters));
      this.body.replaceChildren(this.makeSpace(first), ...lines, this.makeSpace(rows.length - first - lines.length));
    }
    this.drawn = state;
    for (const line of this.body.querySelectorAll("[aria-rowindex]"))
      line.ariaSelected = line.ariaRowIndex - 2 === this.cursor;
  }

  makeSpace(lines) {
    const space = document.createElement("tr");
    space.style.height = `${lines * LINE_PX}px`;
    return space;
  }

  makeLine(row, index, letters) {
    const line = Object.assign(document.createElement("tr"), { ariaRowIndex: index + 2 });

    line.append(...this.columns.map((column, i) =>
      textElement("td", column.text(row, Math.max(letters[i], 4)), `${column.className} ${column.tone?.(row) ?? ""}`)));
    return line;
  }
}
