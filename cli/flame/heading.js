// What does not change with the view: the title, the summary, the notes and the legend.
import { byId, legendEntry, textElement } from "./drawing.js";
import { quantity, rate, ratio, signed } from "./figures.js";
import { KINDS, fitName } from "./names.js";
import { rankFunctions, sortRows } from "./ranking.js";

const CHANGES = { more: "More than before", same: "Same, or within sampling noise", less: "Less" };

function summarize(tree) {
  const { unit, comparison } = tree.data, after = quantity(tree.after.total[0], unit);

  if (!tree.before)
    return [unit ? after : `${after} in all`];
  const change = tree.change(tree.after.total[0], tree.before.total[0]);
  return [`${quantity(tree.before.total[0], unit)} before, ${after} after`, comparison.unit === "%" ?
    "compared by share" : `${rate(change.before)} to ${rate(change.after)} ${comparison.unit} (${ratio(change)})`];
}

// The graph hides growth that is spread over many callers, so the function that grew most is named.
function showGrowth(tree, onChoose) {
  const change = row => tree.change(row.self, row.selfBefore), { unit } = tree.data.comparison;
  const grown = rankFunctions(tree).filter(row => change(row).difference > 0 && !change(row).withinNoise);
  const [row] = sortRows(tree, grown, "self-change");

  if (!row)
    return;
  byId("growth").hidden = false;
  byId("growth").textContent = `Grew most: ${fitName(row.function, 32)}, ` +
    `${signed(change(row).difference, rate)} ${unit === "%" ? "points" : unit}`;
  byId("growth").addEventListener("click", () => onChoose(row.function));
}

// While all of the time is picked.
export function showHeading(tree, onChoose) {
  const { data } = tree, kinds = new Set(tree.frames.slice(1).map(frame => frame.kind));

  document.title = byId("title").textContent = data.title;
  byId("summary").textContent = [...summarize(tree), ...data.summary].join(" · ");
  byId("notes").replaceChildren(...data.notes.map(note => textElement("li", note)));
  byId("notes").hidden = data.notes.length === 0;
  for (const [name, label] of Object.entries(tree.before ? CHANGES : KINDS))
    if (tree.before || kinds.has(name))
      byId("legend").append(legendEntry("span", label, name));
  if (tree.before && !tree.hasSleeps)
    showGrowth(tree, onChoose);
}
