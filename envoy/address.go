package envoy

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// address is a host and port in a template.
type address struct {
	Host string
	Port uint16
}

// IsIP reports whether the host needs no DNS.
func (a address) IsIP() bool {
	_, err := netip.ParseAddr(a.Host)
	return err == nil
}

// ip returns Host as an IP address. It is only for a listen address, which is never a DNS name.
func (a address) ip() netip.Addr { return netip.MustParseAddr(a.Host) }

// overlaps reports whether two listeners would bind the same address. Port 0 is an ephemeral port.
func (a address) overlaps(other address) bool {
	if a.Port == 0 || a.Port != other.Port || a.ip().Is4() != other.ip().Is4() {
		return false
	}
	return a.ip() == other.ip() || a.ip().IsUnspecified() || other.ip().IsUnspecified()
}

// parseListen parses IP:PORT. A bare port is on loopback, and :PORT is on every interface.
func parseListen(flag, text string) (*address, error) {
	host, port, err := net.SplitHostPort(text)
	switch {
	case err != nil:
		host, port = "127.0.0.1", text
	case host == "localhost":
		host = "127.0.0.1"
	case host == "":
		host = "0.0.0.0"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	a := address{host, uint16(number)}
	if err != nil || !a.IsIP() {
		return nil, fmt.Errorf("%s %q: expected IP:PORT, such as 127.0.0.1:10000 or 0.0.0.0:10000", flag, text)
	}
	return &a, nil
}

// cluster is a server that Envoy connects to.
type cluster struct {
	address
	Name      string
	Scheme    string // http, https or h2c
	CA        string
	Path      string // without a trailing /
	authority string
}

// TLS reports whether connections are encrypted and verified.
func (c cluster) TLS() bool { return c.Scheme == "https" }

var defaultPorts = map[string]string{"http": "80", "h2c": "80", "https": "443"}

// parseCluster parses a URL, or HOST:PORT for plain HTTP. ca may be empty for the system's bundle.
func parseCluster(flag, name, text, ca string) (*cluster, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	// These errors omit text, because a mistyped URL may contain a password.
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || defaultPorts[u.Scheme] == "" {
		return nil, fmt.Errorf(
			"%s: expected http://HOST:PORT, https://HOST, or h2c://HOST:PORT for HTTP/2 without TLS", flag)
	}
	if u.User != nil {
		return nil, fmt.Errorf("%s: Envoy cannot use a name and password in a URL", flag)
	}
	port := u.Port()
	if port == "" {
		port = defaultPorts[u.Scheme]
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return nil, fmt.Errorf("%s: port %s is not between 1 and 65535", flag, port)
	}
	if ca == "" {
		ca = findSystemCA()
	}
	return &cluster{
		address:   address{u.Hostname(), uint16(number)},
		Name:      name,
		Scheme:    u.Scheme,
		CA:        ca,
		Path:      strings.TrimRight(u.EscapedPath(), "/"),
		authority: u.Host,
	}, nil
}

// findSystemCA returns the path of this machine's CA bundle. It falls back to Debian's, which Envoy's image also has.
func findSystemCA() string {
	bundles := []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}
	for _, path := range bundles {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return bundles[0]
}
