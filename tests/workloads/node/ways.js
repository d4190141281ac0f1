// The body of a function of spin() and callBack(). See chains.js.
"use strict";

function innermost(n) {
  return n + spin();
}
function inner(n) {
  const wide = n > 100000 ? 123456789 : 54321;
  return wide + innermost(n);
}
function inlining() {
  let n = 1;
  n += inner(n);
  return n;
}

function Cart() {
  this.size = spin();
}
Cart.prototype.größe = function () {
  return new Cart().size;
};
const cart = Object.create(Cart.prototype);
function method() {
  return cart.größe();
}

const eachOne = [
  item => item + spin(),
];
function builtin() {
  return [1].map(eachOne[0]);
}

function* items() {
  yield 1;
  yield spin();
}
function generator() {
  return [...items()];
}

async function awaiting() {
  await null;
  return spin();
}

function calledBack() {
  return spin();
}
function throughC() {
  return callBack(calledBack);
}

// V8 keeps the header of a function's code before its instructions, so these calls are far from it.
const cells = new Int32Array(8);
function huge(n) {
  /* 4000 statements */
  return spin();
}
function far() {
  return huge(1);
}

function descend(n) {
  /* 150 statements */
  return n === 0 ? spin() : descend(n - 1) + 1;
}
function deep() {
  return descend(200);
}

return {
  ways: [inlining, method, builtin, generator, awaiting, throughC, far, deep],
  callers: [items, calledBack, descend],
  inlined: [inner, innermost, Cart, Cart.prototype.größe, eachOne[0], huge],
};
