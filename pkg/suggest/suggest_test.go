package suggest

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	known := []string{"auth-url", "subnet-id", "member-subnet-id", "region", "id"}
	for typed, want := range map[string]string{
		"AUTH_URL":                 "auth-url",
		"subnetid":                 "subnet-id",
		"member-subnet":            "member-subnet-id",
		"reigon":                   "region",
		"colour":                   "",
		"xy":                       "",
		"":                         "",
		strings.Repeat("a", 1<<20): "",
	} {
		if got := Nearest(typed, known); got != want {
			t.Errorf("Nearest(%.20q) = %q, want %q", typed, got, want)
		}
	}
}

func TestWithin(t *testing.T) {
	for typed, want := range map[string]bool{
		"keepFloatingIP": true, "keep-floating_ips": true, "kep-floatingips": false, "": false,
	} {
		if got := Within(typed, "keep-floatingip", 1); got != want {
			t.Errorf("Within(%q) = %t", typed, got)
		}
	}
}

func TestHasWord(t *testing.T) {
	for name, want := range map[string]bool{
		"use-Internal-lb": true, "interal": true, "intrenal-lb": true, "external-lb": false, "monitor-interval": false,
	} {
		if got := HasWord(name, "internal"); got != want {
			t.Errorf("HasWord(%q) = %t", name, got)
		}
	}
}
