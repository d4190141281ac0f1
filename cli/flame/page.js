const KINDS = {
  group: "Process", user: "User", inlined: "Inlined", kernel: "Kernel", jit: "JIT", language: "Language",
  unknown: "Unknown", blocked: "Blocked", preempted: "Preempted",
};
const CHANGES = { more: "More than before", same: "Same, or within sampling noise", less: "Less" };

// Names such as operator[] and f(int) are found as typed, whatever they mean as an expression.
function matcher(query) {
  const ignoresCase = query === query.toLowerCase();
  const contains = name => query !== "" && (ignoresCase ? name.toLowerCase() : name).includes(query);

  if (query === "" || /^\[[a-z. ]{4,}\]$/.test(query))
    return contains;
  try {
    const expression = new RegExp(query, ignoresCase ? "i" : "");
    return name => contains(name) || expression.test(name);
  } catch {
    return contains;
  }
}

function describeComparison(tree) {
  const { before, after } = tree.change(0), { unit } = tree.data.comparison;
  return unit === "%" ? "compared by share" : `${rate(before)} to ${rate(after)} ${unit} (${ratio(before, after)})`;
}

function showHeading(tree) {
  const { data } = tree, amount = sums => quantity(sums.total[0], data.unit);
  const kinds = new Set(data.frames.map(([, kind]) => kind).slice(1));

  document.title = byId("title").textContent = data.title;
  byId("summary").textContent = [
    tree.before ? `${amount(tree.before)} before, ${amount(tree.after)} after` : amount(tree.after),
    ...tree.before ? [describeComparison(tree)] : [], ...data.summary,
  ].join(" · ");
  byId("notes").replaceChildren(...data.notes.map(note => textElement("li", note)));
  byId("notes").hidden = data.notes.length === 0;
  for (const [name, label] of Object.entries(tree.before ? CHANGES : KINDS))
    if (tree.before || kinds.has(name))
      byId("legend").appendChild(textElement("span", label)).style.setProperty("--swatch", `var(--${name})`);
}

function main() {
  const tree = new Tree(JSON.parse(byId("data").textContent));
  const graph = new Graph(tree, update);
  const timeline = tree.data.timeline && new Timeline(tree, update);
  const search = byId("search"), prefersDark = matchMedia("(prefers-color-scheme: dark)");

  function update() {
    graph.layOut();
    graph.paint();
    timeline?.paint(graph.zoom);

    const bare = weight => tree.data.unit === "µs" ? quantity(weight, "µs") : number(weight);
    const matched = tree.matchedWeight(graph.sums, graph.zoom), whole = graph.sums.total[graph.zoom];
    byId("matched").textContent = search.value &&
      `Matched ${bare(matched)} of ${bare(whole)} (${percent(matched, whole)})`;
    byId("status").textContent = graph.describe(graph.cursor).join(" · ");
    byId("reset").disabled = graph.zoom === 0 && (timeline?.isWhole ?? true);
  }

  function find(query) {
    tree.search(matcher(search.value = query));
    update();
  }

  function setDark(dark) {
    document.documentElement.classList.toggle("dark", dark);
    update();
  }

  showHeading(tree);
  find("");
  setDark(prefersDark.matches);
  graph.scroller.focus({ focusVisible: false });

  search.addEventListener("input", () => find(search.value));
  onKeys(search, {
    Enter: () => graph.scroller.focus(),
    Escape: () => {
      find("");
      graph.scroller.focus();
    },
  });
  document.addEventListener("keydown", event => {
    if (event.target !== search && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
      event.preventDefault();
      search.focus();
      search.select();
    }
  });
  byId("reset").addEventListener("click", () => {
    timeline?.clear();
    graph.zoomTo(0);
    graph.scroller.focus();
  });
  byId("side").hidden = !tree.before;
  byId("side").addEventListener("click", () => {
    graph.showsBefore = !graph.showsBefore;
    byId("side").textContent = graph.showsBefore ? "Show after" : "Show before";
    update();
  });
  byId("theme").addEventListener("click", () => setDark(!document.documentElement.classList.contains("dark")));
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  new ResizeObserver(update).observe(graph.scroller);
}

main();
