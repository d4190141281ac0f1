// The table of functions, beside the callers and callees of one.
import { byId, isSame, textElement } from "./drawing.js";
import { amount, compact, percent, ratio, signed } from "./figures.js";
import { List } from "./list.js";
import { fitName } from "./names.js";
import { rankCallees, rankCallers, rankFunctions, sortRows } from "./ranking.js";

const capitalized = text => text[0].toUpperCase() + text.slice(1);
// A figure must fit its column.
const decimals = value => value.toFixed(Math.abs(value) < 1000 ? 3 : 0);
const count = (weight, unit) =>
  weight < 1e7 || unit === "bytes" || (unit === "µs" && weight < 1e10) ? amount(weight, unit) :
  unit === "µs" ? `${compact(weight / 1e6)} s` : compact(weight);

// For the weight "self" or "total". A narrow window leaves out the columns that are wide, and then the extra ones.
function weightColumns(tree, key) {
  const { comparison, timeline, unit } = tree.data, title = capitalized(key);
  const isBound = row => row[`${key}IsLowerBound`];
  const figure = format => row => (isBound(row) ? "≥" : "") + format(row);

  if (!tree.before)
    return [
      { title, key, className: "figure", text: figure(row => percent(row[key], tree.after.all)) },
      ...tree.hasRates ? [{ title: capitalized(timeline.rate_unit.split(" ")[0]), className: "figure extra",
                            text: figure(row => decimals(tree.rateOf(row[key]))) }] : [],
      { title: unit === "µs" ? "Time" : capitalized(unit || "count"), className: "figure count wide",
        text: figure(row => count(row[key], unit)) },
    ];

  const change = row => tree.change(row[key], row[`${key}Before`]);
  const value = comparison.unit === "%" ? share => `${share.toFixed(2)}%` : tree.hasRates ? decimals : compact;
  const tone = row => isBound(row) || change(row).withinNoise ? "noise" :
    change(row).difference > 0 ? "grew" : "shrank";
  return [
    { title, key, className: "figure extra", text: figure(row => value(change(row).after)) },
    { title: `${title} ±`, key: `${key}-change`, className: "figure count", tone,
      text: row => isBound(row) ? "?" : signed(change(row).difference, value) + (change(row).withinNoise ? "~" : "") },
    { title: "Ratio", className: "figure wide", tone, text: row => isBound(row) ? "?" : ratio(change(row)) },
  ];
}

const NAME_COLUMN = { title: "Function", key: "name", className: "", text: (row, room) => fitName(row.function, room) };
const BINARY_COLUMN = { title: "Binary", key: "binary", className: "binary extra", text: row => row.function.binary };

export class Table {
  constructor(tree, { onChoose, onOpen, onSort }) {
    const columns = [...weightColumns(tree, "self"), ...weightColumns(tree, "total"), NAME_COLUMN, BINARY_COLUMN];
    const calls = (id, title) => new List(byId(id), [
      ...weightColumns(tree, "total").slice(0, 2), { ...NAME_COLUMN, title },
    ], { onOpen: row => row.function.isCode && onChoose(row.function) });

    this.tree = tree;
    this.keys = columns.map(column => column.key);
    this.list = new List(byId("functions"), columns, {
      onMove: (row, gesture) => onChoose(row.function, gesture),
      onOpen: row => onOpen(row.function),
      onSort: key => onSort(key === this.key && !this.isReversed ? `-${key}` : key),
    });
    this.callers = calls("callers", "Caller");
    this.callees = calls("callees", "Callee");
  }

  // The functions that match, in the order of a key. A minus before that reverses it.
  rows(sort) {
    const { tree } = this, wanted = sort.replace(/^-/, ""), state = [tree.after, tree.matches, sort];

    if (isSame(this.state, state))
      return this.sorted;
    // Every sleep ends in the scheduler, so self time tells little of those.
    const usual = (tree.hasSleeps ? "total" : "self") + (tree.before ? "-change" : "");
    this.key = this.keys.includes(wanted) ? wanted : usual;
    this.isReversed = sort === `-${this.key}`;
    this.state = state;
    const rows = rankFunctions(tree).filter(row => !tree.matches || tree.isMatch(row.function.frame));
    return this.sorted = sortRows(tree, rows, this.key, this.isReversed);
  }

  show(sort, chosen) {
    const { tree } = this, rows = this.rows(sort), { comparison } = tree.data;
    const calls = rank => chosen ? sortRows(tree, rank(tree, chosen), tree.before ? "total-change" : "total") : [];

    this.list.showSort(this.key, ["name", "binary"].includes(this.key) !== this.isReversed);
    this.list.show(rows, rows.findIndex(row => row.function === chosen));
    for (const [list, rank] of [[this.callers, rankCallers], [this.callees, rankCallees]]) {
      if (chosen !== this.chosen)
        list.scroller.scrollTop = 0;
      list.show(calls(rank), -1);
    }
    this.chosen = chosen;
    byId("chosen").replaceChildren(...chosen ? [textElement("strong", chosen.name), ` ${chosen.binary}`] : []);
    byId("status").textContent = [
      rows.length === 1 ? "1 function" : `${amount(rows.length, "")} functions`,
      ...tree.before ? [`in ${comparison.unit === "%" ? "shares" : comparison.unit}`,
                        "± is the change", "~ is within sampling noise"] : [],
      ...tree.data.merged.length > 0 ? ["≥ is a lower bound, since frames are merged"] : [],
      ...chosen?.merged ? ["merged frames may hide some of this function's callers and callees"] : [],
    ].join(" · ");
  }
}
