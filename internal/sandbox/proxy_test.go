package sandbox

import (
	"net/netip"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

// These tests connect to nothing.

func TestAllowsHost(t *testing.T) {
	policy := messages.Sandbox{AllowHosts: []string{"One.test.", "*.two.test", "three.test:8443", "[::1]:81", "192.0.2.1", "*.2.2"}}
	for entry, want := range map[string]bool{
		"one.test": true, "ONE.test:443": true, "one.test:22": false, "a.one.test": false, "*.one.test": false,
		"a.b.two.test": true, "*.a.two.test": true, "two.test": false, "nottwo.test": false,
		"three.test:8443": true, "three.test": false,
		"[0::1]:81": true, "::1": false, "::ffff:192.0.2.1": true, "192.0.2.2": false,
	} {
		must.True(t, AllowsHost(policy, entry) == want, "allowing %s is %t", entry, want)
	}
}

func TestBadHosts(t *testing.T) {
	for _, entry := range []string{"", "*", "https://a.test", "a.test/path", "a.test:0", "a.test:70000", "a.*.test", "a.test,b.test", "10.0.0.0/8"} {
		_, err := newAllowList([]string{"a.test", entry})
		must.True(t, err != nil, "%q is refused", entry)
		must.Contain(t, err.Error(), "entry 2 of Sandbox.AllowHosts")
	}
}

func TestPrivateAddresses(t *testing.T) {
	for address, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true,
		"127.0.0.2": false, "0.0.0.0": false, "10.1.2.3": false, "169.254.1.1": false, "100.64.0.1": false, "224.0.0.1": false,
		"::1": false, "::": false, "fd00::1": false, "fe80::1%lo": false, "::ffff:10.1.2.3": false, "64:ff9b::a01:203": false,
		"::ffff:0:a01:203": false, "::a01:203": false, "fec0::1": false, "5f00::1": false,
	} {
		must.True(t, isPublic(netip.MustParseAddr(address)) == want, "that %s is public is %t", address, want)
	}
}
