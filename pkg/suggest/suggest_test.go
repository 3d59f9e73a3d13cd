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
