// Draws vital signs under the timeline, a strip for each, on the same slices.
import { beginDrawing, byId, textElement } from "./drawing.js";

const SIZES = ["memory-growth", "available-memory"];

const sum = values => values.reduce((total, value) => total + value, 0);

export class Strips {
  constructor(rows, bars) {
    Object.assign(this, { rows, bars });
    for (const row of rows) {
      const line = byId("vitals").appendChild(textElement("div", ""));
      row.label = row.title + (row.subject && ` · ${row.subject}`) + (row.host && ` on ${row.host}`);
      row.canvas = line.appendChild(textElement("canvas", ""));
      line.append(textElement("span", row.label), row.output = textElement("span", ""));
    }
    byId("vitals").hidden = rows.length === 0;
  }

  describe(slice) {
    return this.rows.filter(row => row.texts[slice]).map(row => `${row.label}: ${row.texts[slice]}`);
  }

  // The figure of one slice, or the worst of several. Kills add up.
  summarize({ kind, values, texts }, { first, end }) {
    const known = values.slice(first, end).filter(value => value !== null), isLeast = kind === "available-memory";

    if (known.length === 0)
      return "not recorded";
    if (kind === "oom-kill")
      return String(sum(known));
    const text = texts[values.indexOf((isLeast ? Math.min : Math.max)(...known), first)];
    return known.length === 1 ? text : `${isLeast ? "down to" : "up to"} ${text}`;
  }

  show(spikes) {
    const { bars } = this;

    for (const row of this.rows) {
      const [pen, colour] = beginDrawing(row.canvas), height = row.canvas.clientHeight;

      row.output.textContent = this.summarize(row, bars.tree.range);
      pen.fillStyle = colour(SIZES.includes(row.kind) ? "size" : "trouble");
      bars.paintSlices(pen, colour, spikes, (slice, minPx) => {
        const [x, px] = bars.extent({ first: slice, end: slice + 1 }, minPx);
        const share = row.values[slice] / row.full, high = Math.max(Math.round(share * height), share > 0.01);
        pen.fillRect(x, height - high, px, high);
      });
    }
  }
}
