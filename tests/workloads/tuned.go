// A Go program with two hot calls that the compiler improves only if a profile tells it to: one to a function that
// is too large to inline, and one through an interface.
package main

type mixer interface{ mix(uint64) uint64 }

type hot struct{ key uint64 }
type cold struct{ key uint64 }

func (h hot) mix(x uint64) uint64 {
	for i := 0; i < 8; i++ {
		x = x*h.key + x>>29
	}
	return x
}

func (c *cold) mix(x uint64) uint64 { return x + c.key }

// It needs no frame, so its caller is missing from a chain of frame pointers.
func scramble(x uint64) uint64 {
	x ^= x<<13 ^ x>>7 ^ x<<17 ^ x>>3
	x += x<<11 ^ x>>5 ^ x<<19 ^ x>>9
	x ^= x<<23 ^ x>>2 ^ x<<29 ^ x>>4
	x += x<<31 ^ x>>6 ^ x<<37 ^ x>>8
	x ^= x<<41 ^ x>>1 ^ x<<43 ^ x>>10
	x += x<<47 ^ x>>12 ^ x<<53 ^ x>>14
	return x
}

func step(x uint64) uint64 {
	return scramble(x) // hot call
}

//go:noinline
func work(m mixer, rounds int) uint64 {
	x := uint64(1)
	for i := 0; i < rounds; i++ {
		x = step(x)
		x = m.mix(x) // hot method
	}
	return x
}

func main() {
	x := work(hot{3}, 60_000_000) + work(&cold{5}, 1)
	println(scramble(x)) // cold call
}
