//go:build linux && (amd64 || arm64)

package confine

import (
	"encoding/binary"
	"slices"
)

// NamespaceFilter returns a seccomp filter, as bubblewrap reads it, for a command that has namespaces of its own and no
// Landlock. A filter cannot see where a socket connects to, so without unixSockets only connected pairs can be made.
func NamespaceFilter(unixSockets bool) ([]byte, error) {
	sockets := networkSockets(allow)
	if unixSockets {
		sockets = append(sockets, anyUnixSocket...)
	}
	filter, err := compile(slices.Concat(refusals(), ipcRules, sockets, connectedPairs, otherSockets))
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, filter)
}
