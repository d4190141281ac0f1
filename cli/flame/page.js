// Joins the parts. Controls only change the view, and update() makes the page show the view, wherever that came from.
import { calleesRoot, callersRoot, flameRoot, invertedRoot } from "./branches.js";
import { byId, cycle, isSame, onKeys, showTooltip } from "./drawing.js";
import { amount, percent } from "./figures.js";
import { Graph } from "./graph.js";
import { showHeading } from "./heading.js";
import { matchedWeight } from "./ranking.js";
import { Search } from "./search.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";
import { View } from "./view.js";

// In the order of their keys, from 1 on.
const MODES = ["flame", "inverted", "table", "callers", "callees"];

class Page {
  constructor(data) {
    const tree = this.tree = new Tree(data), view = this.view = new View(() => this.update());
    const naming = ({ name, binary }) => ({ function: name, binary });

    this.flame = flameRoot(tree);
    this.zooms = {};
    this.search = new Search(tree.functions.map(({ name }) => name), () => this.update());
    this.graph = new Graph(tree, branch => view.change({ zoom: branch?.address ?? "" }));
    this.table = new Table(tree, {
      onChoose: (chosen, gesture) => view.change(naming(chosen), gesture),
      onOpen: chosen => this.setMode("callers", chosen),
      onSort: sort => view.change({ sort }),
    });
    this.timeline = data.timeline && new Timeline(tree, this.flame.children, {
      onPick: (range, gesture) => view.change({ range }, gesture),
      onZoom: ({ address }) => view.change(this.mode === "flame" ? { zoom: address } : { only: address, zoom: "" }),
    });
    showHeading(tree, chosen => this.setMode("table", chosen, ""));
    this.listen();
    this.listenToSearch();
    this.update();
    this.focus();
  }

  get mode() {
    return MODES.includes(this.view.state.mode) ? this.view.state.mode : "flame";
  }

  get sums() {
    return this.view.state.side === "before" && this.tree.before && this.mode !== "table" ? this.tree.before :
      this.tree.after;
  }

  // Without a choice, the table's first.
  get chosen() {
    const { function: name, binary, sort } = this.view.state;
    const named = name ? this.tree.functions.filter(other => other.isCode && other.name === name) : [];
    return named.find(other => other.binary === binary) ?? named[0] ?? this.table.rows(sort)[0]?.function;
  }

  get root() {
    if (this.mode === "flame" || this.mode === "table")
      return this.flame;
    const chosen = this.mode !== "inverted" && this.chosen;
    if (!chosen)
      return this.inverted ??= invertedRoot(this.tree);

    const make = this.mode === "callers" ? callersRoot : calleesRoot;
    if (this.calls?.make !== make || this.calls.chosen !== chosen)
      this.calls = { make, chosen, root: make(this.tree, chosen) };
    return this.calls.root;
  }

  // The process or thread that the other modes keep to, or else the root. The flame graph has its zoom for that.
  get only() {
    const { zoom, only } = this.view.state, branch = this.flame.follow(this.mode === "flame" ? zoom : only);
    const [outermost] = branch.path;
    return branch.frame.kind === "thread" ? branch : outermost?.frame.kind === "group" ? outermost : this.flame;
  }

  // The modes that are about a function take that of the graph's cursor. The other two get their zoom back.
  setMode(mode, chosen = this.mode === "table" ? this.chosen : this.graph.cursor.frame.function,
          only = this.only.address) {
    const isOfFunction = mode !== "flame" && mode !== "inverted";

    if (!chosen?.isCode && isOfFunction && mode !== "table")
      chosen = this.chosen;
    this.zooms[this.mode] = { zoom: this.view.state.zoom, only: this.only.address };
    const zoom = this.zooms[mode]?.only === only ? this.zooms[mode].zoom : mode === "flame" ? only : "";
    this.view.change({
      mode: mode === "flame" ? "" : mode,
      only: mode === "flame" ? "" : only,
      zoom: isOfFunction ? "" : zoom,
      ...isOfFunction && chosen?.isCode && { function: chosen.name, binary: chosen.binary },
    });
    this.focus();
  }

  focus() {
    byId(this.mode === "table" ? "functions" : "graph").focus({ focusVisible: false });
  }

  update() {
    const { tree, mode, timeline } = this, { state } = this.view;
    const hadFocus = byId("work").contains(document.activeElement);
    const wasTable = !byId("table").hidden, isTable = mode === "table";
    const { first, end } = timeline?.slices.parseRange(state.range) ?? tree.range;

    tree.select(first, end, mode === "flame" ? 0 : this.only.nodes[0]);
    this.search.find(state.search, state.pattern === "1");
    tree.search(this.search.result.matches);
    this.zoom = isTable ? this.flame : this.root.follow(state.zoom);

    this.showControls();
    timeline?.show(this.zoom);
    if (isTable)
      this.table.show(state.sort, this.chosen);
    else
      this.graph.show(this.zoom, this.sums);
    if (hadFocus && wasTable !== isTable)
      this.focus();
    if (this.waitingStep && !this.search.result.isPending)
      this.step(this.waitingStep);
  }

  showControls() {
    const { tree, mode } = this, { state } = this.view, { problem, isPending } = this.search.result;

    for (const other of MODES)
      byId(`mode-${other}`).ariaPressed = other === mode;
    byId("table").hidden = mode !== "table";
    byId("graph").hidden = byId("legend").hidden = mode === "table";
    byId("keys").textContent = mode === "table" ? "Enter or double click: graph of callers · 1 to 5: views" :
      "Click or Enter: zoom · Arrows: move · Esc: back · 1 to 5: views";
    byId("side").hidden = !tree.before || mode === "table";
    byId("side").textContent = this.sums === tree.before ? "Show after" : "Show before";
    byId("only").hidden = tree.only === 0;
    byId("only").textContent = `Only ${this.only.path.map(({ frame }) => frame.name).join(", ")} ×`;
    byId("reset").disabled = !this.zoom.parent && tree.isWhole && tree.only === 0;
    if (byId("search").value !== state.search)
      byId("search").value = state.search;
    byId("search").ariaInvalid = Boolean(problem);
    byId("pattern").ariaPressed = state.pattern === "1";
    byId("previous").disabled = byId("next").disabled = !tree.matches;

    const basis = [this.zoom, this.sums, this.search.result, mode];
    if (isSame(this.basis, basis))
      return;
    Object.assign(this, { basis, steps: null });
    byId("step").textContent = "";
    byId("matched").textContent = problem ?? (isPending ? "Searching…" : tree.matches ? this.describeMatches() : "");
  }

  describeMatches() {
    const { weight, isLowerBound } = matchedWeight(this.tree, this.zoom, this.sums), whole = this.zoom.total(this.sums);
    const { unit } = this.tree.data;
    const bounded = (value, isBound) => (isBound ? "at least " : "") + amount(value, unit);
    return `Matched ${bounded(weight, isLowerBound)} of ${bounded(whole, this.zoom.isLowerBound)} ` +
      `(${percent(weight, whole)})`;
  }

  // To the next or the previous match: a frame within the zoomed one, or a row of the table.
  step(by) {
    this.waitingStep = this.search.result.isPending && by;
    if (this.waitingStep || !this.tree.matches)
      return;
    if (this.mode === "table") {
      this.table.list.step(by);
      return;
    }

    const { branches, hasMore } = this.steps ??= this.zoom.findMatches(this.sums);
    const index = cycle(branches.indexOf(this.graph.cursor), by, branches.length);
    if (branches.length > 0)
      this.graph.moveTo(branches[index]);
    byId("step").textContent = branches.length > 0 ? `Frame ${index + 1} of ${branches.length}${hasMore ? "+" : ""}` :
      "No frame here";
  }

  listenToSearch() {
    const { view } = this, search = byId("search");

    search.addEventListener("input", () => view.change({ search: search.value }, search));
    search.addEventListener("blur", () => view.endGesture());
    onKeys(search, {
      Enter: event => {
        view.endGesture();
        this.step(event.shiftKey ? -1 : 1);
      },
      ArrowDown: () => this.focus(),
      Escape: () => {
        view.change({ search: "" });
        this.focus();
      },
    });
    byId("pattern").addEventListener("click", () => view.change({ pattern: view.state.pattern === "1" ? "" : "1" }));
    byId("previous").addEventListener("click", () => this.step(-1));
    byId("next").addEventListener("click", () => this.step(1));
  }

  listen() {
    const { view } = this, search = byId("search"), prefersDark = matchMedia("(prefers-color-scheme: dark)");
    const { classList } = document.documentElement;
    const setDark = isDark => {
      classList.toggle("dark", isDark);
      this.update();
    };
    const beginSearch = () => {
      search.focus();
      search.select();
    };

    // What is typed into the search is no command.
    search.addEventListener("keydown", event => event.ctrlKey || event.metaKey || event.stopPropagation());
    onKeys(document, {
      "/": beginSearch, n: () => this.step(1), N: () => this.step(-1),
      s: () => this.timeline?.stepSpikes(1), S: () => this.timeline?.stepSpikes(-1),
      ...Object.fromEntries(MODES.map((mode, i) => [i + 1, () => this.setMode(mode)])),
    });
    document.addEventListener("keydown", event => {
      showTooltip(event, null);
      if (event.key === "f" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        beginSearch();
      }
    });
    for (const mode of MODES)
      byId(`mode-${mode}`).addEventListener("click", () => this.setMode(mode));
    byId("reset").addEventListener("click", () => {
      view.change({ zoom: "", range: "", only: "" });
      this.focus();
    });
    byId("only").addEventListener("click", () => {
      view.change({ only: "" });
      this.focus();
    });
    byId("side").addEventListener("click", () => view.change({ side: view.state.side === "before" ? "" : "before" }));
    byId("theme").addEventListener("click", () => setDark(!classList.contains("dark")));
    classList.toggle("dark", prefersDark.matches);
    prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
    new ResizeObserver(() => this.update()).observe(byId("work"));
  }
}

new Page(JSON.parse(byId("data").textContent));
