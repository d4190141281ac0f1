// Blocks in inner() below outer(), in a system call. A goroutine that waits in the runtime has no thread.
package main

import "syscall"

//go:noinline
func inner() {
	syscall.Read(0, make([]byte, 1))
}

//go:noinline
func outer() {
	inner()
}

func main() {
	outer()
}
