// Finds names by text or by pattern. A pattern can take for ever, so a worker runs it, which is ended at a deadline.
const PATTERN_DEADLINE_MS = 2000;

// The worker's whole script. It answers twice: when it has the names and begins, and when it is done.
function runPatterns() {
  let names;

  addEventListener("message", ({ data }) => {
    names = data.names ?? names;
    postMessage(null);
    try {
      const pattern = new RegExp(data.text, data.flags);
      postMessage({ matches: Uint8Array.from(names, name => pattern.test(name)) });
    } catch (error) {
      postMessage({ problem: `Bad pattern: ${error.message.split(": ").at(-1)}` });
    }
  });
}

// The result has a flag for each name, or else null and perhaps a problem. Case counts if the text has a capital.
export class Search {
  constructor(names, onResult) {
    Object.assign(this, { names, onResult, query: { text: "", isPattern: false }, result: { matches: null } });
  }

  find(text, isPattern) {
    if (text === this.query.text && isPattern === this.query.isPattern)
      return;

    this.query = { text, isPattern };
    if (text === "") {
      this.result = { matches: null };
    } else if (isPattern) {
      this.result = { matches: this.result.matches, isPending: true };
      this.runPattern();
    } else {
      const names = text === text.toLowerCase() ? this.lowerNames ??= this.names.map(name => name.toLowerCase()) :
        this.names;
      this.result = { matches: Uint8Array.from(names, name => name.includes(text)) };
    }
  }

  // One at a time, since a worker takes a while to end.
  runPattern() {
    if (this.running)
      return;

    const { text } = this.running = this.query, letters = text.replace(/\\./g, "");
    const flags = letters === letters.toLowerCase() ? "i" : "", isNew = !this.worker;
    if (isNew) {
      this.script ??= URL.createObjectURL(new Blob([`(${runPatterns})()`], { type: "text/javascript" }));
      this.worker = new Worker(this.script);
      this.worker.onerror = () => this.giveUp("This browser cannot search for patterns");
      this.worker.onmessage = ({ data }) => data ? this.finish(data) :
        this.deadline = setTimeout(() => this.giveUp("This pattern is too slow"), PATTERN_DEADLINE_MS);
    }
    this.worker.postMessage({ text, flags, names: isNew ? this.names : null });
  }

  giveUp(problem) {
    this.worker.onmessage = this.worker.onerror = null;
    this.worker.terminate();
    this.worker = null;
    this.finish({ problem });
  }

  finish(result) {
    const isCurrent = this.running === this.query;

    clearTimeout(this.deadline);
    this.running = null;
    if (isCurrent) {
      this.result = { matches: null, ...result };
      this.onResult();
    } else if (this.result.isPending) {
      this.runPattern();
    }
  }
}
