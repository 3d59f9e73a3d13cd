package label_test

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/moorline/moorline/pkg/label"
)

func TestSanitize(t *testing.T) {
	long := strings.Repeat("a", 62)
	for name, want := range map[string]string{
		"nova":            "nova",
		"Zone A":          "Zone-A",
		"rack 1 / row  2": "rack-1-row-2",
		"a - b":           "a---b",
		"Zürich":          "Z-rich",
		"_(edge).":        "edge",
		"東京":              "",
		long + "bc":       long + "b",
		long + " b":       long,
		"  " + long + "b": long + "b",
	} {
		if got := label.Sanitize(name); got != want {
			t.Errorf("Sanitize(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestOriginals(t *testing.T) {
	names := []string{"Zone A", "Zone B", "Zone/B", "Zone C", "Zone-C"}
	for value, want := range map[string][]string{
		"Zone-A": {"Zone A"},
		"Zone A": {"Zone A"},
		"Zone-B": {"Zone B", "Zone/B"},
		"Zone-C": {"Zone-C"},
		"Zone-D": nil,
	} {
		if got := label.Originals(value, names); !slices.Equal(got, want) {
			t.Errorf("Originals(%q) = %q, want %q", value, got, want)
		}
	}
}

func FuzzSanitize(f *testing.F) {
	for _, seed := range []string{"nova", "Zone A", "\xff-", strings.Repeat("a.", 40)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		value := label.Sanitize(name)
		if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
			t.Errorf("Sanitize(%q) = %q: %v", name, value, problems)
		}
		if len(validation.IsValidLabelValue(name)) == 0 && value != name {
			t.Errorf("the valid value %q became %q", name, value)
		}
	})
}
