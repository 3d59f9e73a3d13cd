// Package golden keeps generated files in step with the code they are generated from.
package golden

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Check fails the test unless the file at path holds content. With UPDATE_GENERATED=1 it
// writes the file instead.
func Check[Text ~string | ~[]byte](t testing.TB, path string, content Text) {
	t.Helper()
	if os.Getenv("UPDATE_GENERATED") == "1" {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; run make generate", err)
	}
	if diff := cmp.Diff(string(stored), string(content)); diff != "" {
		t.Errorf("%s is stale; run make generate (-stored +generated):\n%s", path, diff)
	}
}
