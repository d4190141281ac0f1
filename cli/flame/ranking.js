// Sums by function, in the picked range. As in perfrec report, a stack counts once however often it has a function.
import { callersRoot } from "./branches.js";

const newRow = chosen => ({ function: chosen, self: 0, total: 0, selfBefore: 0, totalBefore: 0, countedUntil: 0,
                            selfIsLowerBound: false, totalIsLowerBound: false });
const hasWeight = row => row.total + row.totalBefore > 0;

function addTotal(tree, row, node) {
  if (node < row.countedUntil)
    return;
  row.countedUntil = tree.end[node];
  row.total += tree.after.total[node];
  row.totalBefore += tree.before?.total[node] ?? 0;
}

// The page has what merged frames add to a function in all, but not when or in which process.
function addMerged(tree, row) {
  const { merged } = row.function;

  for (const key of merged ? ["self", "total"] : []) {
    if (tree.only > 0) {
      row[`${key}IsLowerBound`] = merged[key] + merged[`${key}Before`] > 0;
      continue;
    }
    row[`${key}Before`] += merged[`${key}Before`];
    if (tree.isWhole)
      row[key] += merged[key];
    else
      row[`${key}IsLowerBound`] = merged[key] > 0;
  }
}

export function rankFunctions(tree) {
  const rows = tree.functions.map(newRow);

  for (let node = 1; node < tree.size; node++) {
    const row = rows[tree.functionOf[node]];
    // The time of [blocked] is its parent's own.
    const owner = row.function.isCode || row.function.kind === "merged" ? row :
      rows[tree.functionOf[tree.parent[node]]];

    owner.self += tree.after.self[node];
    owner.selfBefore += tree.before?.self[node] ?? 0;
    addTotal(tree, row, node);
  }
  rows.forEach(row => addMerged(tree, row));
  return rows.filter(row => row.function.isCode && (hasWeight(row) || row.totalIsLowerBound));
}

// The first row of the graph of callers, in which each stack has one caller.
export function rankCallers(tree, chosen) {
  return callersRoot(tree, chosen).children.map(branch => ({
    function: branch.frame.function, total: branch.total(tree.after),
    totalBefore: tree.before ? branch.total(tree.before) : 0, totalIsLowerBound: Boolean(chosen.merged),
  })).filter(row => row.function.isCode && hasWeight(row));
}

// The other functions that it calls, at any depth of a recursion.
export function rankCallees(tree, chosen) {
  const rows = new Map();

  for (let node = 1; node < tree.size; node++) {
    if (tree.functionOf[tree.parent[node]] !== chosen.index || tree.functionOf[node] === chosen.index)
      continue;

    const callee = tree.functions[tree.functionOf[node]];
    if (!rows.has(callee))
      rows.set(callee, { ...newRow(callee), totalIsLowerBound: Boolean(callee.merged) });
    addTotal(tree, rows.get(callee), node);
  }
  return [...rows.values()].filter(hasWeight);
}

// The key is self, total, self-change, total-change, name or binary. Numbers fall and names rise, unless reversed.
export function sortRows(tree, rows, key, isReversed = false) {
  const [weight, ofChange] = key.split("-"), isText = key === "name" || key === "binary";
  const order = (a, b) => a < b ? -1 : a > b ? 1 : 0;

  for (const row of rows)
    row.rank = isText ? row.function[key] :
      -(ofChange ? tree.change(row[weight], row[`${weight}Before`]).difference : row[weight]);
  return rows.sort((a, b) => order(a.rank, b.rank) * (isReversed ? -1 : 1) || b.total - a.total ||
                             order(a.function.name, b.function.name));
}

// How much of a branch has a match in its stacks.
export function matchedWeight(tree, branch, sums) {
  const within = test => branch.total(tree.sum(sums.self.map((weight, node) => test(node) ? weight : 0)));
  const weight = within(node => tree.inMatch[node]);
  const found = tree.data.merged.length > 0 ? tree.functions.filter(({ frame }) => tree.isMatch(frame)) : [];

  if (!(found.some(({ merged }) => merged) || tree.data.unnamed > 0) ||
      within(node => !tree.inMatch[node] && tree.frame(node).kind === "merged") === 0)
    return { weight, isLowerBound: branch.isLowerBound };
  if (branch.frame.index > 0 || tree.only > 0 || found.length !== 1 || (sums === tree.after && !tree.isWhole))
    return { weight, isLowerBound: true };
  return { weight: weight + (found[0].merged?.[sums === tree.after ? "total" : "totalBefore"] ?? 0),
           isLowerBound: tree.data.unnamed > 0 };
}
