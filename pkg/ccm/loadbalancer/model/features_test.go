package model

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func prefixes(text string) (all []netip.Prefix) {
	for field := range strings.FieldsSeq(text) {
		all = append(all, netip.MustParsePrefix(field))
	}
	return all
}

func TestExpose(t *testing.T) {
	both := []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
	for _, row := range []struct {
		ranges   string
		families []v1.IPFamily
		want     string
	}{
		{"", both, "[0.0.0.0/0 ::/0] false"},
		{"10.0.0.0/8 0.0.0.0/0", both[:1], "[0.0.0.0/0] false"},
		{"10.0.0.0/8 ::/0", both[:1], "[10.0.0.0/8] true"},
		{"0.0.0.0/0", both, "[0.0.0.0/0] true"},
		{"0.0.0.0/0", both[1:], "[] true"},
	} {
		exposure := Expose(prefixes(row.ranges), row.families)
		if got := fmt.Sprint(exposure.Ranges, exposure.Restricted); got != row.want {
			t.Errorf("%q on %v: got %s, want %s", row.ranges, row.families, got, row.want)
		}
	}
}

func TestCovers(t *testing.T) {
	for _, row := range []struct {
		outer, inner string
		want         bool
	}{
		{"0.0.0.0/0", "10.0.0.0/8", true},
		{"0.0.0.0/0", "::/0", false},
		{"10.0.0.0/8", "0.0.0.0/0", false},
		{"10.0.0.0/8", "10.1.0.0/16", true},
		{"10.0.0.0/16", "10.0.0.0/8", false},
		{"10.0.0.0/8", "10.1.0.0/16 192.0.2.0/24", false},
	} {
		if got := Covers(prefixes(row.outer), prefixes(row.inner)...); got != row.want {
			t.Errorf("%q covers %q: got %t", row.outer, row.inner, got)
		}
	}
}
