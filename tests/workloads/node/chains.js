// Calls spin() in many ways and from each of V8's tiers, and prints the stacks that V8 itself sees there.
// It needs --allow-natives-syntax, with which it chooses the tiers.
"use strict";
const fs = require("fs");
const vm = require("vm");
const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");

const addon = { exports: {} };
const WAYS = fs.readFileSync(`${__dirname}/ways.js`, "utf8")
  .replace(/\/\* (\d+) statements \*\//g, (comment, count) => "cells[cells[0] & 7] += n;".repeat(count));
const statuses = new Set();
const seen = new Set();
let turns = 0;
let onSpin = null;

function tell(error, sites) {
  // Those of builtins have no line. The others are no part of the machine's stack.
  return JSON.stringify(sites.filter(site => site.getLineNumber() && !site.isAsync())
    .map(site => [site.getFileName() ?? "", site.getLineNumber()]).reverse());
}

function spin() {
  onSpin?.();
  if (turns === 1) {
    const holder = {};
    Error.captureStackTrace(holder, spin);
    seen.add(holder.stack);
  }
  let sum = 0;
  for (let i = 0; i < turns; i++) sum = (sum + i) | 0;
  return sum;
}

// A function's status says whether it has a frame of its own.
function isInlined(one, way) {
  let status;
  onSpin = () => status = %GetOptimizationStatus(one);
  way();
  onSpin = null;
  return status === %GetOptimizationStatus(one);
}

async function prepare(tier) {
  // Each tier has a script of its own, with a long first line and with characters of two bytes.
  const source = `/* 合计${" ".repeat(20000)} */ ${WAYS.replaceAll("\n", tier === "baseline" ? "\r\n" : "\n")}`;
  const { ways, callers, inlined } = vm.compileFunction(source, ["spin", "callBack"],
    { filename: `/srv/node_modules/shop/${tier}/ways.js` })(spin, addon.exports.callBack);
  const all = [...ways, ...callers];

  for (const one of [...all, ...inlined]) %PrepareFunctionForOptimization(one);
  for (let i = 0; i < (tier === "interpreted" ? 1 : 10); i++)
    for (const way of ways) await way();
  for (const one of tier === "baseline" ? [...all, ...inlined] : all) {
    if (tier === "baseline") %CompileBaseline(one);
    if (tier === "maglev") %OptimizeMaglevOnNextCall(one);
    if (tier === "turbofan") %OptimizeFunctionOnNextCall(one);
  }
  for (const way of ways) await way();
  const status = %GetOptimizationStatus(ways[0]);
  if (statuses.has(status)) throw new Error(`${tier} is no other tier`);
  statuses.add(status);
  for (const one of inlined.slice(0, 2))
    if (isInlined(one, ways[0]) !== ["maglev", "turbofan"].includes(tier))
      throw new Error(`${tier} is not expected to treat ${one.name} so`);
  return ways;
}

// Each way is called from the event loop, so that its callers are always the same.
function visit(ways, index, done) {
  if (index === ways.length) return done();
  setImmediate(async () => {
    await ways[index]();
    visit(ways, index + 1, done);
  });
}

async function main(library, tiers, report) {
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = tell;
  %NeverOptimizeFunction(spin);
  process.dlopen(addon, library);

  const ways = [];
  for (const tier of tiers) ways.push(...await prepare(tier));
  turns = 1;
  await new Promise(done => visit(ways, 0, done));
  report([...seen].map(JSON.parse));
  turns = 2e5;
  for (;;) await new Promise(done => visit(ways, 0, done));
}

if (isMainThread) {
  const [library, ...tiers] = process.argv.slice(2);
  process.stdin.on("end", process.exit).resume();
  new Worker(__filename, { workerData: library }).on("message", stacks =>
    main(library, tiers, own => fs.writeSync(1, JSON.stringify([...own, ...stacks]) + "\n")));
} else {
  main(workerData, ["interpreted"], stacks => parentPort.postMessage(stacks));
}
