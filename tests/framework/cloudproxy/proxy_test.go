package cloudproxy_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/cloudproxy"
)

// start puts a proxy before a Keystone and a Neutron on two ports, logs in, and returns
// Neutron's address in the rewritten catalog and its real one.
func start(t *testing.T) (proxy *cloudproxy.Proxy, catalogURL, realURL string) {
	t.Helper()
	neutron := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"port": {"id": "p1", "href": "http://%s/next", "secret_ref": "http://%[1]s/ref"}}`,
			r.Host)
	}))
	t.Cleanup(neutron.Close)
	keystone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, `{"token": {"catalog": [{"type": "network", "endpoints": [{"url": "%s"}]}]}}`,
			neutron.URL)
	}))
	t.Cleanup(keystone.Close)
	proxy, err := cloudproxy.Start(keystone.URL+"/v3", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Close)
	_, login := post(t, proxy.AuthURL+"/auth/tokens")
	return proxy, regexp.MustCompile(`http://[^"]+`).FindString(login), neutron.URL
}

func post(t *testing.T, url string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

func TestCatalogAndLinksLeadThroughTheProxy(t *testing.T) {
	proxy, neutron, realNeutron := start(t)
	hooked := make(chan cloudproxy.Request, 2)
	proxy.OnWrite(func(r cloudproxy.Request) { hooked <- r })

	_, body := post(t, neutron+"/v2.0/ports")

	if !strings.Contains(body, neutron+"/next") || !strings.Contains(body, realNeutron+"/ref") {
		t.Errorf("want the link rewritten and the reference kept, got %s", body)
	}
	writes := proxy.Writes()
	if len(proxy.Requests()) != 2 || len(writes) != 1 || writes[0].Service != "network" || writes[0].CreatedID != "p1" {
		t.Fatalf("recorded %#v", proxy.Requests())
	}
	if len(hooked) != 1 || <-hooked != writes[0] {
		t.Error("the hook did not run once before the reply")
	}
}

func TestOutages(t *testing.T) {
	proxy, neutron, _ := start(t)
	for want, intercept := range map[int]cloudproxy.Interceptor{
		0:                          cloudproxy.Down,
		http.StatusNotFound:        cloudproxy.Answer(http.StatusNotFound),
		http.StatusTooManyRequests: cloudproxy.Throttle(0),
		http.StatusOK:              nil,
	} {
		proxy.Intercept(intercept)
		if got, body := post(t, neutron+"/v2.0/ports"); got != want {
			t.Errorf("got status %d (%s), want %d", got, body, want)
		}
	}
}
