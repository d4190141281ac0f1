// What the graphs draw: the tree's stacks, read outward or inward from some start. A branch is one box. Its children
// are made when they are first needed, and hold for any range of time.
const STEP_MATCHES_MAX = 200;
const STEP_VISITS_MAX = 100000;

// FNV-1a.
function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++)
    hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash >>> 0).toString(36);
}

class Branch {
  constructor(tree, parent, frame) {
    this.tree = tree;
    this.parent = parent;
    this.frame = frame;
    this.depth = parent ? parent.depth + 1 : 0;
    this.madeChildren = null;
    // Stacks that belong here may have been merged. The flame graph has those as "[narrow frames]" instead.
    this.isLowerBound = !this.isWholeTree && Boolean(parent?.isLowerBound || frame.function.merged);
  }

  get isWholeTree() {
    return false;
  }

  get children() {
    return this.madeChildren ??= this.makeChildren();
  }

  // From the root's child to this one.
  get path() {
    const path = [];
    for (let branch = this; branch.parent; branch = branch.parent)
      path.push(branch);
    return path.reverse();
  }

  // A hash of the name, so that a link also fits a page that is made again with more samples.
  get id() {
    return this.frame.id ??= hashOf(this.frame.kind + this.frame.key);
  }

  get address() {
    return this.path.map(branch => branch.id).join(".");
  }

  // As far as the address leads.
  follow(address) {
    let branch = this;
    for (const id of address ? address.split(".") : []) {
      const child = branch.children.find(child => child.id === id);
      if (!child)
        break;
      branch = child;
    }
    return branch;
  }

  // The matches from here on, the widest first. There may be too many to visit, so the wide ones are sought first.
  findMatches(sums) {
    for (let least = this.total(sums) / 64; ; least /= 8) {
      const found = [], stack = [this];
      let hasMore = false, visits = 0;

      while (stack.length > 0 && visits++ < STEP_VISITS_MAX) {
        const branch = stack.pop(), total = branch.total(sums);
        hasMore ||= total > 0 && total < least;
        if (total === 0 || total < least)
          continue;
        if (this.tree.isMatch(branch.frame))
          found.push({ branch, total });
        for (const child of branch.leadsToMatch ? [...branch.children].reverse() : [])
          if (this.tree.isMatch(child.frame) || child.leadsToMatch)
            stack.push(child);
      }
      if (!hasMore || found.length >= STEP_MATCHES_MAX || stack.length > 0)
        return { branches: found.sort((a, b) => b.total - a.total).map(match => match.branch),
                 hasMore: hasMore || stack.length > 0 };
    }
  }
}

// Some nodes of one frame, none of them inside another, with what they call.
class Callees extends Branch {
  constructor(tree, parent, frame, nodes) {
    super(tree, parent, frame);
    this.nodes = nodes;
  }

  total(sums) {
    return this.nodes.reduce((sum, node) => sum + sums.total[node], 0);
  }

  self(sums) {
    return this.nodes.reduce((sum, node) => sum + sums.self[node], 0);
  }

  get leadsToMatch() {
    return this.nodes.some(node => this.tree.callsMatch[node]);
  }

  // Flags the nodes whose own weight counts here.
  mark(flags) {
    for (const node of this.nodes)
      flags.fill(1, node, this.tree.end[node]);
  }

  makeChildren() {
    const { tree } = this, byFrame = new Map();

    for (const node of this.nodes)
      for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) {
        const frame = tree.frame(child);
        if (byFrame.has(frame))
          byFrame.get(frame).push(child);
        else
          byFrame.set(frame, [child]);
      }
    const children = Array.from(byFrame, ([frame, nodes]) => new this.constructor(tree, this, frame, nodes));
    return this.nodes.length > 1 ? children.sort((a, b) => a.frame.name < b.frame.name ? -1 : 1) : children;
  }
}

class WholeTree extends Callees {
  get isWholeTree() {
    return true;
  }
}

// Some stacks, with their callers. Each stack has its leaf, and the node that comes next on its way to the root. The
// children have parts of the same two arrays, so all depths together take no more memory than one.
class Callers extends Branch {
  constructor(tree, parent, frame, leaves, next) {
    super(tree, parent, frame);
    this.leaves = leaves;
    this.next = next;
  }

  get hangs() {
    return true;
  }

  total({ self }) {
    let sum = 0;
    for (let i = 0; i < this.leaves.length; i++)
      sum += self[this.leaves[i]];
    return sum;
  }

  // It may also say so when the match has been passed.
  get leadsToMatch() {
    return this.leaves.some(leaf => this.tree.inMatch[leaf]);
  }

  mark(flags) {
    for (const leaf of this.leaves)
      flags[leaf] = 1;
  }

  makeChildren() {
    const { tree } = this, leaves = this.leaves.slice(), next = this.next.slice(), parts = new Map();
    const partOf = node => parts.get(tree.functionOf[node]);
    let used = 0;

    for (const node of next)
      if (partOf(node))
        partOf(node).size++;
      else
        parts.set(tree.functionOf[node], { node, size: 1, start: 0, end: 0 });
    for (const part of parts.values()) {
      part.start = part.end = used;
      used += part.size;
    }
    next.forEach((node, i) => {
      const place = partOf(node).end++;
      this.leaves[place] = leaves[i];
      this.next[place] = Math.max(tree.parent[node], 0);
    });
    return [...parts.values()].filter(({ node }) => node > 0).map(({ node, start, end }) =>
      new Callers(tree, this, tree.frame(node).function.frame, this.leaves.subarray(start, end),
                  this.next.subarray(start, end)));
  }
}

export const flameRoot = tree => new WholeTree(tree, null, tree.frames[0], [0]);
export const invertedRoot = tree => new Callers(tree, null, tree.frames[0], tree.leaves.slice(), tree.leaves.slice());

// From the outermost call in each stack.
export function calleesRoot(tree, chosen) {
  const nodes = [];
  for (let node = 0; (node = tree.functionOf.indexOf(chosen.index, node)) >= 0; node = tree.end[node])
    nodes.push(node);
  return new Callees(tree, null, chosen.frame, nodes);
}

// From the innermost call in each stack that is not the function's own.
export function callersRoot(tree, chosen) {
  const { parent, functionOf } = tree, caller = new Int32Array(tree.size).fill(-1);

  for (let node = 1; node < tree.size; node++) {
    const enters = functionOf[node] === chosen.index && functionOf[parent[node]] !== chosen.index;
    caller[node] = enters ? parent[node] : caller[parent[node]];
  }
  const leaves = tree.leaves.filter(leaf => caller[leaf] >= 0);
  return new Callers(tree, null, chosen.frame, leaves, leaves.map(leaf => caller[leaf]));
}
