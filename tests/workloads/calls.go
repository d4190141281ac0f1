// A Go program that says what its own runtime knows of its code. It calls getsid() below inlined functions and prints
// that stack. Then it prints the innermost function, file and line of addresses all over its code.
// It imports little, so that it is built quickly.
package main

import (
	"runtime"
	"syscall"
)

type counter struct{ n uintptr }

//go:noinline
func mark() uintptr {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		print("frame\t", frame.Function, "\t", frame.File, ":", frame.Line, "\n")
	}
	session, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, 0, 0, 0)
	return session
}

func (c *counter) inner() {
	c.n += mark()
}

func middle(c *counter) {
	c.inner()
}

//go:noinline
func outer() uintptr {
	var c counter
	middle(&c)
	return c.n
}

// Addresses count from main(), since a position-independent program is moved. Padding has no line.
func main() {
	outer()
	here, _, _, _ := runtime.Caller(0)
	origin := runtime.FuncForPC(here).Entry()
	for pc := origin - 1<<18; pc < origin; pc += 76 {
		if function := runtime.FuncForPC(pc); function != nil {
			if file, line := function.FileLine(pc); line > 0 {
				print(int(pc-origin), "\t", function.Name(), "\t", file, ":", line, "\n")
			}
		}
	}
}
