package dshtest

import (
	"path/filepath"
	"runtime"
)

// Checkout returns the root of the source tree.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Python returns the interpreter for which .ci/python installs the official Python SDK.
func Python() string { return filepath.Join(Checkout(), ".cache", "python", "bin", "python") }
