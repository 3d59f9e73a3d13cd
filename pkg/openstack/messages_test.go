package openstack

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
)

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q in it", err, text)
	}
}

func TestEachProxyReplyNamesItsOwnCause(t *testing.T) {
	for status, text := range map[int]string{
		http.StatusFound:              "a redirect",
		http.StatusNotFound:           "not Neutron's own; check the catalog's endpoint",
		http.StatusTooManyRequests:    "lower [Global] rate-limit",
		http.StatusServiceUnavailable: "in front of Neutron, which may be down",
	} {
		wantText(t, replyError(Network, "port_list", status, nil, []byte("<html>")), text)
	}
}

func TestOnlyOurOwnTimeOutNamesTheSetting(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		wantText(t, s.send(t, http.MethodPut), "no answer within [Metadata] request-timeout")

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := s.Do(brief, Request{Service: Network, Path: "ports"}, nil)
		if err == nil || strings.Contains(err.Error(), "request-timeout") {
			t.Errorf("the caller's deadline gave %v", err)
		}
	})
}

func TestARefusedLoginSaysWhatToCheck(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.keystone = func(w http.ResponseWriter) bool {
			answer(401, `{"error":{"code":401,"message":"Authentication required."}}`)(w, nil)
			return true
		}
		wantText(t, s.send(t, http.MethodGet), "Authentication required. Check the user, password")

		cloud := testCloud()
		cloud.Password, cloud.ApplicationCredentialID, cloud.ApplicationCredentialSecret = "", "id", "hunter2"
		wantText(t, s.Reconfigure(t.Context(), cloud), "Check the application credential")
	})
}
