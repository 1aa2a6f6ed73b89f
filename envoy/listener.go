package envoy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// addListeners parses the listen addresses and the source ranges that may connect.
func (b *bootstrap) addListeners() (err error) {
	b.Listen, err = parseListen("--listen", b.Options.Listen)
	if err != nil {
		return err
	}
	if b.Options.Admin != "off" {
		b.Admin, err = parseListen("--admin", b.Options.Admin)
		if err != nil {
			return err
		}
		if b.Admin.overlaps(*b.Listen) {
			return fmt.Errorf("--listen and --admin both use port %d", b.Admin.Port)
		}
	}
	b.AllowFrom, err = parseRanges(b.Options.AllowFrom)
	if err != nil {
		return err
	}
	if b.ClientIPHeader != "" && len(b.AllowFrom) == 0 && !b.Listen.ip().IsLoopback() {
		return errors.New("--client-ip-header needs --allow-from with the addresses of the proxy that sets " +
			"the header, because anyone else who connects can forge it")
	}
	return nil
}

// parseRanges parses CIDR ranges and single addresses. It removes duplicates, which Envoy would reject.
func parseRanges(texts []string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	seen := map[netip.Prefix]bool{}
	for _, text := range texts {
		cidr := strings.TrimSpace(text)
		if ip, err := netip.ParseAddr(cidr); err == nil {
			cidr = netip.PrefixFrom(ip, ip.BitLen()).String()
		}
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, fmt.Errorf("--allow-from %q: expected an address or a range, such as 10.0.0.0/8", text)
		}
		prefix = prefix.Masked()
		if !seen[prefix] {
			seen[prefix] = true
			ranges = append(ranges, prefix)
		}
	}
	return ranges, nil
}
