// Spends its time in the code of one tier, which V8's flags choose, and sleeps now and then.
"use strict";
const fs = require("fs");

function mix(x) {
  x = Math.imul(x ^ (x >>> 15), 0x2c1b3c6d) % 1000003;
  return Math.imul(x ^ (x >>> 12), 0x297a2d39) % 1000033;
}

function loops(n) {
  let sum = 1;
  for (let i = 1; i < n; i++) sum = (sum * 31 + i) % 65521;
  for (let i = 1; i < n; i++) sum = mix(sum + i);
  return sum;
}

const text = "ab".repeat(2000);
function search() {
  for (let i = 0; i < 100; i++) /(?:a|b)*c/y.test(text);
  for (let i = 0; i < 100; i++) text.replace(/^(?:a|b)*c/g, ""); // which C++ runs
}

// (func (export "count") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
const { count } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(
  "0061736d0100000001050160017f000302010007090105636f756e7400000a10010e000340200041016b22000d000b0b", "hex"))).exports;
function assembly() {
  count(3e6);
}

const cell = new Int32Array(new SharedArrayBuffer(4));
function nap() {
  Atomics.wait(cell, 0, 0, 30);
}

function round() {
  for (let i = 0; i < 20; i++) loops(1e4);
  search();
  assembly();
  nap();
  setImmediate(round);
}

process.stdin.on("end", process.exit).resume();
fs.writeSync(1, "\n");
setImmediate(round);
