// Blocks in inner() below outer().
function inner(cell) {
  Atomics.wait(cell, 0, 0);
}

function outer() {
  inner(new Int32Array(new SharedArrayBuffer(4)));
}

outer();
