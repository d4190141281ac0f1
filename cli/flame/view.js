// What is shown, kept in the URL's fragment. Every value is text, is empty by default, and may be anything at all.
const VIEW_KEYS = ["mode", "function", "binary", "search", "pattern", "range", "side", "sort", "only", "zoom"];
// Browsers drop or refuse changes of the URL that come faster.
const URL_INTERVAL_MS = 150;

function readFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(VIEW_KEYS.map(key => [key, parameters.get(key) ?? ""]));
}

export class View {
  constructor(onChange) {
    Object.assign(this, { onChange, state: readFragment(), gesture: null, timer: null, writtenMs: 0 });

    addEventListener("popstate", () => {
      clearTimeout(this.timer);
      Object.assign(this, { state: readFragment(), gesture: null, timer: null });
      onChange();
    });
  }

  // Changes in a row by one gesture, such as typing or a drag, make one entry in the history.
  change(changes, gesture = null) {
    if (Object.entries(changes).every(([key, value]) => this.state[key] === value))
      return;

    const goesOn = gesture !== null && gesture === this.gesture;
    if (!goesOn && this.timer)
      this.write("replaceState");
    Object.assign(this, { state: { ...this.state, ...changes }, gesture });
    if (!goesOn)
      this.write("pushState");
    else if (performance.now() - this.writtenMs >= URL_INTERVAL_MS)
      this.write("replaceState");
    else
      this.timer ??= setTimeout(() => this.write("replaceState"), URL_INTERVAL_MS);
    this.onChange();
  }

  endGesture() {
    this.gesture = null;
  }

  write(method) {
    const url = new URL(location.href);

    clearTimeout(this.timer);
    Object.assign(this, { timer: null, writtenMs: performance.now() });
    url.hash = new URLSearchParams(Object.entries(this.state).filter(([, value]) => value !== ""));
    try {
      history[method](null, "", url);
    } catch {
      // A page in a sandboxed frame has no history, and works without one.
    }
  }
}
