package openstack

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func page(item int, link string) string {
	return fmt.Sprintf(`{"ports":[%d],"ports_links":[{"rel":"previous","href":"?marker=x"},{"rel":"next","href":%q}]}`,
		item, link)
}

func listPorts(t *testing.T, s *stub) ([]int, error) {
	return List[int](t.Context(), s.Client,
		Request{Service: Network, Path: "ports", Query: url.Values{"name": {"a&b"}}}, "ports")
}

func TestPagesStayOnOurHostAndKeepTheFilter(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		pages := map[string]string{"": page(1,
			"http://127.0.0.2/other?marker=m1"), "m1": `{"ports":[2],"next":"/v2?marker=m2"}`, "m2": `{"ports":[]}`}
		s.serve(func(w http.ResponseWriter, r *http.Request) { answer(200, pages[r.URL.Query().Get("marker")])(w, r) })
		if items, err := listPorts(t, s); err != nil || !slices.Equal(items, []int{1, 2}) {
			t.Fatalf("got %v, %v", items, err)
		}
		if want := "GET http://127.0.0.1/network/v2.0/ports?marker=m1&name=a%26b"; s.requests[1] != want {
			t.Errorf("sent %s, want %s", s.requests[1], want)
		}
	})
}

func TestIncompleteListIsAnError(t *testing.T) {
	for want, second := range map[string]http.HandlerFunc{
		"repeats an earlier": answer(200, page(2, "?marker=m1")),
		"has no marker":      answer(200, page(2, "?offset=1")),
		"is not a list":      answer(200, `{"ports":{}}`),
		`has no "ports"`:     answer(200, `{"status":"maintenance"}`),
		"not a JSON object":  answer(200, `<html>`),
		"between two pages": answer(404,
			`{"NeutronError":{"type":"PortNotFound","message":"Port m1 could not be found."}}`),
	} {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Has("marker") {
					second(w, r)
				} else {
					answer(200, page(1, "?marker=m1"))(w, r)
				}
			})
			items, err := listPorts(t, s)
			if items != nil || KindOf(err) != Unavailable || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, %v; want an error with %q", items, err, want)
			}
		})
	}
}

func TestPageThatIsCutOffIsAnError(t *testing.T) {
	const whole = `{"before":{"a":[]},"ports":[1,2],"after":[{}]}`
	for length := range len(whole) + 1 {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(answer(200, whole[:length]))
			items, err := listPorts(t, s)
			if length == len(whole) && !slices.Equal(items, []int{1, 2}) ||
				length < len(whole) && (items != nil || KindOf(err) != Unavailable) {
				t.Errorf("%s gives %v, %v", whole[:length], items, err)
			}
		})
	}
}
