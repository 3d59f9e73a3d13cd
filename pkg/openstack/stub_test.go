package openstack

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

// stub is a cloud in memory whose every answer a test can script. These tests need replies that
// no OpenStack sends, which the fake cloud therefore lacks.
type stub struct {
	*Client

	mu       sync.Mutex
	logins   []string
	requests []string
	project  string
	catalog  []string
	// keystone, if it returns true, has answered the login itself.
	keystone func(http.ResponseWriter) bool
	api      http.HandlerFunc
	// body, if set, replaces the body of each API reply without the cost of a copy.
	body func() string
	// fence is what Options.MayWrite returns.
	fence error
}

func testCloud() config.Cloud {
	return config.Cloud{AuthURL: "http://127.0.0.1/identity/v3", UserID: "u", Password: "hunter2", ProjectID: "p"}
}

func withStub(t *testing.T, test func(*testing.T, *stub)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &stub{
			project: "p", catalog: []string{"compute", "network", "load-balancer", "volumev3"}, api: answer(200, `{}`),
		}
		var err error
		options := Options{Transport: s, MayWrite: func() error { return s.fence }}
		if s.Client, err = NewClient(testCloud(), options); err != nil {
			t.Fatal(err)
		}
		test(t, s)
	})
}

func (s *stub) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	time.Sleep(time.Millisecond)
	s.ServeHTTP(w, r)
	response := w.Result()
	response.Request = r
	if s.body != nil && r.Method == http.MethodGet {
		response.Body = io.NopCloser(strings.NewReader(s.body()))
	}
	return response, r.Context().Err()
}

func (s *stub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/tokens") {
		s.login(w, r)
		return
	}
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.String())
	api := s.api
	s.mu.Unlock()
	api(w, r)
}

func (s *stub) login(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	s.logins = append(s.logins, string(body))
	if s.keystone != nil && s.keystone(w) {
		return
	}
	root := "http://127.0.0.1"
	if r.TLS != nil {
		root = "https://" + r.Host
	}
	var entries []string
	for _, kind := range s.catalog {
		entries = append(entries, fmt.Sprintf(
			`{"type":%q,"endpoints":[{"interface":"public","region":"One","url":"%s/%s"}]}`, kind, root, kind))
	}
	// Keystone's clock is a day behind ours.
	now := time.Now().Add(-24 * time.Hour).UTC()
	w.Header().Set("Date", now.Format(http.TimeFormat))
	w.Header().Set("X-Subject-Token", fmt.Sprintf("token-%d", len(s.logins)))
	answer(201, fmt.Sprintf(`{"token":{"expires_at":%q,"project":{"id":%q},"user":{"id":"u"},"catalog":[%s]}}`,
		now.Add(time.Hour).Format(time.RFC3339), s.project, strings.Join(entries, ",")))(w, r)
}

func (s *stub) serve(api http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.api = api
}

func (s *stub) send(t *testing.T, method string) error {
	return s.Do(t.Context(), Request{Service: Network, Op: "port_" + method, Method: method, Path: "ports"}, nil)
}

func (s *stub) mustGet(t *testing.T) {
	t.Helper()
	if err := s.send(t, http.MethodGet); err != nil {
		t.Fatal(err)
	}
}

func (s *stub) wantCounts(t *testing.T, logins, requests int) {
	t.Helper()
	if len(s.logins) != logins || len(s.requests) != requests {
		t.Errorf("got %d logins and %d requests, want %d and %d", len(s.logins), len(s.requests), logins, requests)
	}
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func wantKind(t *testing.T, err error, want Kind) {
	t.Helper()
	if err == nil || KindOf(err) != want {
		t.Errorf("got %v error %v, want %v", KindOf(err), err, want)
	}
}
