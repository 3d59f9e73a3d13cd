package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
)

// hide answers 404 for the services' URLs that match.
func hide(matches func(path string) bool) cloudproxy.Interceptor {
	return func(w http.ResponseWriter, r cloudproxy.Request) bool {
		return r.Service != "identity" && matches(r.Path) && cloudproxy.Answer(http.StatusNotFound)(w, r)
	}
}

func isUnversioned(path string) bool {
	return !strings.Contains(path, "/v2") && !strings.Contains(path, "/v3")
}

func TestGatewayThatExposesOnlyVersionedRoots(t *testing.T) {
	s := newScenario(t)
	s.Proxy.Intercept(hide(isUnversioned))
	s.AddNodes(1)
	manager := s.StartManager(framework.Launch{})
	s.AwaitNodes()
	exposeWeb(t, s, "web")
	if !strings.Contains(manager.Log(), "versions are hidden") {
		t.Error("the log has no warning about Octavia's version")
	}
}

func TestMicroversionsAreFoundWithoutVersionDocuments(t *testing.T) {
	s := newScenario(t)
	for name, hidden := range map[string]func(string) bool{
		"the root":       isUnversioned,
		"every document": func(path string) bool { return strings.HasSuffix(path, "/") },
	} {
		s.Proxy.Intercept(hide(hidden))
		behindGateway, err := openstack.NewClient(s.Login, openstack.Options{})
		if err != nil {
			t.Fatal(err)
		}
		before := len(s.Proxy.Requests())
		for _, service := range []openstack.Service{openstack.Compute, openstack.Volume} {
			want, err := s.API.Versions(t.Context(), service)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := behindGateway.Versions(t.Context(), service); err != nil || got != want {
				t.Errorf("%s with %s hidden: got %v, %v; want %v", service, name, got, err, want)
			}
		}
		if sent := s.Proxy.Requests()[before:]; len(sent) < 5 {
			t.Errorf("with %s hidden, the gateway saw only %v", name, sent)
		}
	}
}
