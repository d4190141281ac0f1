// Fits names into little room. Functions differ most in their last part, so that is kept.
export const KINDS = {
  group: "Process", thread: "Thread", user: "User", inlined: "Inlined", kernel: "Kernel", jit: "JIT",
  language: "Language", unknown: "Unknown", blocked: "Blocked", preempted: "Preempted", merged: "Merged",
};

// An operator's signs and an arrow are no brackets.
const BRACKETS = /\boperator ?(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|[<>()]/g;
// What a compiler appends to the copies of a function.
const CLONE = /\.(?:cold|isra|part|constprop|lto_priv|llvm|localalias|\d)/;

// Empties the outermost brackets of templates and parameters. Those around a scope stay, as in "(*conn).serve".
function withoutArguments(name) {
  let short = "", copied = 0, depth = 0, opened = 0;

  for (const { 0: sign, index } of name.matchAll(BRACKETS)) {
    if ((sign === "<" || sign === "(") && depth++ === 0)
      opened = index;
    if ((sign === ">" || sign === ")") && depth > 0 && --depth === 0 && index - opened > 2 &&
        (sign === ">" || !".:/".includes(name[opened - 1] ?? "."))) {
      short += `${name.slice(copied, opened + 1)}…`;
      copied = index;
    }
  }
  return short + name.slice(copied);
}

// The name without arguments, and the places at which it may begin.
function parseName({ name, kind }) {
  const text = kind === "language" ? name : withoutArguments(name);
  let scopes = text, separators = /::(?=.)/g;

  if (kind === "language" || !text.includes("::")) {
    scopes = kind === "language" ? text.split("(", 1)[0] + " " : text.split(CLONE, 1)[0];
    // Not before a line number, or the end of a file's name as in "app.py:main".
    separators = /(?:[/:]|\.(?!(?:py|js|rb|go|php):))(?=\D)/g;
  }
  return { text, starts: [0, ...Array.from(scopes.matchAll(separators), found => found.index + found[0].length)] };
}

// What goes first is the arguments, then the scopes from the outermost, and last the end of the method.
export function fitName(frame, room) {
  let { name } = frame;
  if (name.length <= room)
    return name;

  // A function without a symbol has only its address to tell it from the binary's others.
  const [address] = /\+0x[\da-f]+$/.exec(name.slice(-20)) ?? [];
  if (address && room >= address.length + 4)
    return `${name.slice(0, room - address.length - 1)}…${address}`;
  if (!address && !["group", "thread", "unknown"].includes(frame.kind)) {
    const { text, starts } = frame.parsed ??= parseName(frame);
    name = text.slice(starts.find(start => text.length - start <= room) ?? starts.at(-1));
  }
  return name.length > room ? `${name.slice(0, room - 1)}…` : name;
}
