"""Says that it runs, and spins in inner() below outer(). Plain.java and plain.js do the same."""


def inner(n: int) -> int:
    for i in range(10000):
        n = (n * 31 + i) & 0xffff
    return n


def outer() -> None:
    n = 0
    while True:
        n = inner(n)


print("running", flush=True)
outer()
