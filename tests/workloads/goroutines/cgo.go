package main

/*
#cgo CFLAGS: -O2
extern void spin(void), call_back(void);
*/
import "C"

func init() {
	places["c"] = intoC
	places["callback"] = throughC
}

//go:noinline
func intoC() {
	C.spin()
}

//go:noinline
func throughC() {
	C.call_back()
}

//export backInGo
func backInGo() {
	leaves()
}
