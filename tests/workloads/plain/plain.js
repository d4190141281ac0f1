// Says that it runs, and spins in inner() below outer().
function inner(n) {
  for (let i = 0; i < 10000; i++) n = (n * 31 + i) % 65521;
  return n;
}

function outer() {
  for (;;) globalThis.sink = inner(globalThis.sink | 0);
}

require("fs").writeSync(1, "running\n");
outer();
