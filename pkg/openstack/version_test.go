package openstack

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

func wantVersions(t *testing.T, s *stub, service Service, want VersionRange) {
	t.Helper()
	if got, err := s.Versions(t.Context(), service); err != nil || got != want {
		t.Errorf("%s: got %+v, %v; want %+v", service, got, err, want)
	}
}

func TestVersionsAreReadOnce(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(answer(200, `{"versions":[{"id":"v2.0"},{"id":"v2.26"},{"id":"v2.9"},{"id":"v3.0"}]}`))
		for range 2 {
			wantVersions(t, s, LoadBalancer, VersionRange{Min: Version{2, 0}, Max: Version{2, 26}})
		}
		s.serve(answer(300, `{"versions":[{"id":"v2.0"},{"id":"v3.0","min_version":"3.0","version":"3.70"}]}`))
		wantVersions(t, s, Volume, VersionRange{Min: Version{3, 0}, Max: Version{3, 70}})
		s.wantCounts(t, 1, 2)
	})
}

func TestGatewayThatHidesVersionDocuments(t *testing.T) {
	for _, hide := range []http.HandlerFunc{
		answer(404, `<html>`), answer(403, ``), answer(401, ``), answer(200, `<html>`), answer(200, `{"status":"up"}`),
	} {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(func(w http.ResponseWriter, r *http.Request) {
				switch r.URL.Path {
				case "/compute/v2.1/":
					answer(200, `{"version":{"id":"v2.1","min_version":"2.1","version":"2.93"}}`)(w, r)
				case "/volumev3/v3/p/limits":
					w.Header().Set(microversionHeader,
						strings.Replace(r.Header.Get(microversionHeader), "latest", "3.70", 1))
					answer(200, `{"limits":{}}`)(w, r)
				case "/load-balancer/v2/lbaas/providers":
					answer(200, `{"providers":[]}`)(w, r)
				default:
					hide(w, r)
				}
			})
			wantVersions(t, s, Compute, VersionRange{Min: Version{2, 1}, Max: Version{2, 93}})
			wantVersions(t, s, Volume, VersionRange{Min: Version{3, 0}, Max: Version{3, 70}})
			wantVersions(t, s, LoadBalancer, VersionRange{Min: Version{2, 0}, Max: Version{2, 14}, Assumed: true})
			s.wantCounts(t, 1, 8)
		})
	}
}

func TestOutageIsNotTakenForAGateway(t *testing.T) {
	for _, outage := range []http.HandlerFunc{
		answer(404, `<html>`), answer(404, `{"faultstring":"Not found"}`), answer(503, ``), answer(200, `<html>`),
	} {
		withStub(t, func(t *testing.T, s *stub) {
			s.serve(outage)
			for range 5 {
				_, err := s.Versions(t.Context(), LoadBalancer)
				wantKind(t, err, Unavailable)
			}
			time.Sleep(maxOutagePause)
			s.serve(answer(200, `{"versions":[{"id":"v2.26"}]}`))
			wantVersions(t, s, LoadBalancer, VersionRange{Min: Version{2, 26}, Max: Version{2, 26}})
		})
	}
}

func TestOutageThatEndsDuringDiscoveryHidesNoVersion(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.serve(func(w http.ResponseWriter, _ *http.Request) {
			if len(s.requests) == 1 {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, `{"versions":[{"id":"v2.26"}]}`)
		})
		wantVersions(t, s, LoadBalancer, VersionRange{Min: Version{2, 26}, Max: Version{2, 26}})
	})
}
