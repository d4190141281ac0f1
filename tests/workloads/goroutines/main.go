// Spends its time in one of the places where a Go stack is hard to follow. Usage: goroutines PLACE MILLISECONDS
package main

import (
	"crypto/sha256"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var sink int
var places = map[string]func(){"leaf": leaves, "assembly": assembly, "system": systemStack, "deep": deep, "clock": clock,
	"panic": panics}

//go:noinline
func leaf(n int) int {
	for i := 0; i < 500; i++ {
		n = n*31 + i
	}
	return n
}

//go:noinline
func leaves() {
	for i := 0; i < 1000; i++ {
		sink += leaf(i)
	}
}

// The hash has data in the frame pointer.
//
//go:noinline
func assembly() {
	sink += int(sha256.Sum256(block[:])[0])
}

var block [1 << 18]byte

//go:noinline
func systemStack() {
	var frames [8]uintptr
	for i := 0; i < 1000; i++ {
		sink += runtime.Callers(1, frames[:])
	}
}

// The vdso runs on the system stack.
//
//go:noinline
func clock() {
	for i := 0; i < 10000; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func descend(depth int) {
	var ballast [128]int
	ballast[sink&127] = depth
	if depth > 0 {
		descend(depth - 1)
	} else {
		leaves()
	}
	sink += ballast[depth&127]
}

// Twice as deep as the copy.
//
//go:noinline
func deep() {
	descend(60)
}

//go:noinline
func touch(pointer *int) {
	*pointer = 1
}

// The deferred function runs on top of the call that the signal handler has injected.
//
//go:noinline
func panics() {
	defer func() {
		recover()
		leaves()
	}()
	touch(nil)
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[2])
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < int64(milliseconds)*1e6; syscall.Getrusage(0, &usage) {
		places[os.Args[1]]()
	}
}
