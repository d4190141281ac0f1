// Makes ever new functions, optimises and deoptimises them, and has the collector free and move them. via_N() calls
// only functions that have N in their name, file and line, and that are alike in all else, so a wrong frame shows.
// The argument is a secret, backwards, with which it fills the holes. It needs --allow-natives-syntax and --expose-gc.
"use strict";
const fs = require("fs");
const vm = require("vm");
const { Worker, isMainThread, workerData } = require("worker_threads");

function via_0(f, n) { return f(n) + 1; }
function via_1(f, n) { return f(n) + 1; }
function via_2(f, n) { return f(n) + 1; }
const vias = [via_0, via_1, via_2];
vias.forEach(via => %NeverOptimizeFunction(via));

function make(kind, number, serial) {
  const name = `${kind}_${number}_${String(serial).padStart(8, "0")}`;
  const body = kind === "outer" ? "return holder.inner(n) + 1;" : "let s = 0; while (n--) s = (s * 31 + n) % 65521; return s;";
  const source = `${"\n".repeat(number)}holder => function ${name}(n) { ${body} }${" ".repeat(2 - number)}`;
  return vm.runInThisContext(source, { filename: `/made/by/churn/number_${number}.js` });
}

function run(number, outer, inner, tier) {
  %PrepareFunctionForOptimization(inner);
  %PrepareFunctionForOptimization(outer);
  vias[number](outer, 2000);
  if (tier === 1) %CompileBaseline(outer);
  if (tier >= 2) %OptimizeFunctionOnNextCall(outer);
  vias[number](outer, 2e5);
  if (tier === 3) %DeoptimizeFunction(outer);
}

function runNew(number, serial) {
  const inner = make("inner", number, serial)(), outer = make("outer", number, serial)({ inner });
  run(number, outer, inner, serial % 4);
  return outer;
}

if (isMainThread) {
  const secret = [...process.argv[2]].reverse().join("");
  const kept = [];
  let holes = [], serial = 0;

  const round = () => {
    for (let i = 0; i < 12; i++) {
      const number = ++serial % 3, outer = runNew(number, serial);
      if (serial % 5 === 0) kept[serial % 101] = [number, outer];
    }
    kept.forEach(([number, outer]) => vias[number](outer, 2e4));
    gc();
    holes = Array.from({ length: 500 }, (_, i) => Object.keys({ [`${secret}${serial + i}`]: 0 })[0]);
    setImmediate(round);
  };
  // One worker after another, each with the same ids for other functions.
  const work = number => new Worker(__filename, { workerData: number }).on("exit", () => work((number + 1) % 3));

  process.stdin.on("end", process.exit).resume();
  fs.writeSync(1, "\n");
  work(0);
  setImmediate(round);
} else {
  for (let i = 0; i < 60; i++) runNew(workerData, 4 * i);
}
