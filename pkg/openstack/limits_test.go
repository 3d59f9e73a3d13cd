package openstack

import (
	"fmt"
	"hash/maphash"
	"net/http"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/memcap"
)

// bulky takes as much memory as a port or a server does.
type bulky struct {
	ID     string
	Fields [24]string `json:"-"`
	Rules  []bulky
}

func repeated(item string, times int) string { return strings.Repeat(item+",", times-1) + item }

// numberedPage has items that no other page has, and links to the next page unless it is the last.
func numberedPage(number, items int, padding string, last bool) string {
	var page strings.Builder
	page.WriteString(`{"ports":[`)
	for i := range items {
		if i > 0 {
			page.WriteByte(',')
		}
		fmt.Fprintf(&page, `{"id":"%d-%d"%s}`, number, i, padding)
	}
	if last {
		return page.String() + "]}"
	}
	return fmt.Sprintf(`%s],"next":"?marker=%d"}`, page.String(), number)
}

func TestRunawayListIsRefusedWithinAMemoryCap(t *testing.T) {
	empties := repeated("{}", 31<<20/3)
	always := func(body string) func(int) string { return func(int) string { return body } }
	for name, tc := range map[string]struct {
		page     func(number int) string
		refusal  string
		requests int
		capMiB   uint64
	}{
		"31 MB of empty items":  {always(`{"ports":[` + empties + `]}`), "all but empty", 1, 1},
		"31 MB inside one item": {always(`{"ports":[{"id":"a","rules":[` + empties + `]}]}`), "all but empty", 1, 1},
		"31 MB of null": {
			always(`{"ports":[` + repeated("null", 31<<20/5) + `]}`), "more than 500000 items", 1, 16,
		},
		"a few empty items": {always(`{"ports":[` + repeated("{}", 5000) + `]}`), "item 1 of", 1, 1},
		"the same page under new markers": {func(n int) string {
			return fmt.Sprintf(`{"ports":[{"id":"a"}],"next":"?marker=%d"}`, n)
		}, "repeats an earlier one", 2, 1},
		"endless empty pages": {
			func(n int) string { return numberedPage(n, 0, "", false) }, "in a row are empty", maxEmptyPages, 8,
		},
		"endless short pages": {
			func(n int) string { return numberedPage(n, 1, "", false) }, "more than 2000 pages", MaxListPages, 64,
		},
		"endless full pages": {
			func(n int) string { return numberedPage(n, 1000, "", false) }, "more than 200000 items", 201, 600,
		},
	} {
		scenario := func(t *testing.T, s *stub) {
			s.body = func() string { return tc.page(len(s.requests)) }
			memcap.Run(t, tc.capMiB<<20, func() {
				items, err := List[bulky](t.Context(), s.Client, Request{Service: Network, Path: "ports"}, "ports")
				if items != nil || KindOf(err) != Unavailable || !strings.Contains(err.Error(), tc.refusal) {
					t.Errorf("got %d items and %v; want an error with %q", len(items), err, tc.refusal)
				}
			})
			s.wantCounts(t, 1, tc.requests)
		}
		t.Run(name, func(t *testing.T) { withStub(t, scenario) })
	}
}

func TestListOfHugePagesIsRefused(t *testing.T) {
	progress := listProgress{seed: maphash.MakeSeed(), bytes: maxListBytes}
	if err := progress.add(Request{}, []byte("[]"), 0, ""); err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestLargeListsAreRead(t *testing.T) {
	// The commas and brackets in text are no list items.
	port := `,"fixed_ips":[{"ip":"a"},{"ip":"b"}],"tags":["a","b","c"],"description":"\"[` + repeated("{}", 15) + `\\"`
	for _, tc := range []struct{ pages, items int }{{1, 40_000}, {1_000, 20}} {
		withStub(t, func(t *testing.T, s *stub) {
			s.body = func() string { return numberedPage(len(s.requests), tc.items, port, len(s.requests) == tc.pages) }
			items, err := List[bulky](t.Context(), s.Client, Request{Service: Network, Path: "ports"}, "ports")
			if err != nil || len(items) != tc.pages*tc.items {
				t.Errorf("%+v: got %d items, %v", tc, len(items), err)
			}
		})
	}
}

func TestHugeLoginReplyIsRefused(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.keystone = func(w http.ResponseWriter) bool {
			answer(201, `{"token":{"catalog":[`+repeated("{}", maxReplyElements+1)+`]}}`)(w, nil)
			return true
		}
		if _, err := s.Identity(t.Context()); KindOf(err) != Unavailable ||
			!strings.Contains(err.Error(), "too large") {
			t.Errorf("got %v", err)
		}
	})
}
