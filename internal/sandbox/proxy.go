package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/messages"
)

// A hostRule is an entry of Sandbox.AllowHosts.
type hostRule struct {
	host  string // an address, a name, or "*." and a name
	ports []uint16
}

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func parseHostRule(entry string) (hostRule, error) {
	rule := hostRule{host: entry, ports: []uint16{80, 443}}
	if host, port, err := net.SplitHostPort(entry); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if rule = (hostRule{host, []uint16{uint16(n)}}); err != nil || n == 0 {
			rule.host = ""
		}
	}
	rule.host = canonicalHost(rule.host)
	if _, err := netip.ParseAddr(rule.host); err != nil && !hostName.MatchString(rule.host) {
		return rule, errors.New(`is not a name, "*." and a name, or an address, with or without a port`)
	}
	return rule, nil
}

func canonicalHost(host string) string {
	if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return address.Unmap().String()
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// An allowList holds the hosts that a session may reach.
type allowList []hostRule

func newAllowList(entries []string) (list allowList, err error) {
	for i, entry := range entries {
		rule, err := parseHostRule(entry)
		if err != nil { // not quoted, since a URL may hold a password
			return nil, fmt.Errorf("entry %d of Sandbox.AllowHosts %w", i+1, err)
		}
		list = append(list, rule)
	}
	return list, nil
}

func (l allowList) has(host string, port uint16) bool {
	_, notAddress := netip.ParseAddr(host)
	return slices.ContainsFunc(l, func(rule hostRule) bool {
		suffix, wild := strings.CutPrefix(rule.host, "*")
		return slices.Contains(rule.ports, port) && (host == rule.host || wild && notAddress != nil && strings.HasSuffix(host, suffix))
	})
}

// AllowsHost reports whether policy allows all that an entry of AllowHosts does.
func AllowsHost(policy messages.Sandbox, entry string) bool {
	list, _ := newAllowList(policy.AllowHosts)
	rule, err := parseHostRule(entry)
	return policy.Network || err == nil && !slices.ContainsFunc(rule.ports, func(port uint16) bool { return !list.has(rule.host, port) })
}

// specialNetworks are not private to package netip, but lead to a provider's own services, or stand for other addresses.
var specialNetworks = []string{
	"0.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
	"::/3", "4000::/2", "8000::/1", "2001::/32", "2002::/16", // IPv6 has public addresses only in 2000::/3
}

func isPublic(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return address.IsGlobalUnicast() && !address.IsPrivate() &&
		!slices.ContainsFunc(specialNetworks, func(network string) bool { return netip.MustParsePrefix(network).Contains(address) })
}

// proxyEnvironment leads programs to the session's proxy, for all but the session's own loopback.
func proxyEnvironment() []string {
	env := []string{"NODE_USE_ENV_PROXY=1"}
	url := "http://127.0.0.1:" + strconv.Itoa(confine.ProxyPort)
	for name, value := range map[string]string{"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1"} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	return env
}
