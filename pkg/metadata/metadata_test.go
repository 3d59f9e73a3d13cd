package metadata

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

const serverUUID = "83679162-1378-4288-a2d4-70e13ec132aa"

func documentFor(uuid string) string {
	return fmt.Sprintf(`{"uuid": %q, "name": "worker-1", "hostname": "other.novalocal", "availability_zone": "az1",
		"admin_pass": "hunter2",
		"devices": [{"type": "disk", "bus": "scsi", "address": "0:0:0:1", "serial": "v1", "tags": ["a"]}]}`, uuid)
}

func serve(t *testing.T, handler http.HandlerFunc) (url string, requests *atomic.Int32) {
	requests = &atomic.Int32{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path != "/"+documentPath {
			t.Errorf("asked for %s", r.URL.Path)
		}
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

func TestSearchOrder(t *testing.T) {
	url, _ := serve(t, answer(documentFor("from-service")))
	broken, _ := serve(t, http.NotFound)
	withDrive := t.TempDir()
	makeISO(t, filepath.Join(withDrive, "sr0"), driveLabel, documentFor("from-drive"), "-r")
	for _, c := range []struct {
		settings  config.Metadata
		dev, want string
	}{
		{settings(url, config.Default().Metadata.SearchOrder...), withDrive, "from-drive"},
		{settings(url, config.ConfigDrive, config.MetadataService), t.TempDir(), "from-service"},
		{settings(url, config.MetadataService, config.ConfigDrive), withDrive, "from-service"},
		{settings(broken, config.MetadataService, config.ConfigDrive), withDrive, "from-drive"},
	} {
		if got, err := New(c.settings, c.dev).Instance(t.Context()); err != nil || got.UUID != c.want {
			t.Errorf("%v: got %q, %v; want %s", c.settings.SearchOrder, got.UUID, err, c.want)
		}
	}
}

func TestIdentityIsRememberedButFailuresAndDevicesAreNot(t *testing.T) {
	var up atomic.Bool
	url, requests := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, documentFor(serverUUID))
	})
	reader := New(settings(url, config.ConfigDrive, config.MetadataService), t.TempDir())
	if _, err := reader.Instance(t.Context()); err == nil || !strings.Contains(err.Error(), "config-2") ||
		!strings.Contains(err.Error(), "503") {
		t.Fatalf("got %v, want the reason of each source", err)
	}
	up.Store(true)
	for range 3 {
		if got, err := reader.Instance(t.Context()); err != nil || got.UUID != serverUUID {
			t.Fatalf("got %+v, %v", got, err)
		}
	}
	devices, err := reader.Devices(t.Context())
	if err != nil || len(devices) != 1 || devices[0] != (Device{"disk", "scsi", "0:0:0:1", "v1"}) {
		t.Errorf("got %+v, %v", devices, err)
	}
	if got := requests.Load(); got != 3 {
		t.Errorf("%d requests, want one that failed, one for the identity and one for the devices", got)
	}
}

func TestServiceLeftOutOfTheSearchOrderIsNeverAsked(t *testing.T) {
	url, requests := serve(t, answer(documentFor(serverUUID)))
	reader := New(settings(url, config.ConfigDrive), t.TempDir())
	_, instanceErr := reader.Instance(t.Context())
	_, devicesErr := reader.Devices(t.Context())
	if instanceErr == nil || devicesErr == nil || requests.Load() != 0 {
		t.Errorf("got %v, %v and %d requests", instanceErr, devicesErr, requests.Load())
	}
}

func TestBadAnswers(t *testing.T) {
	elsewhere, followed := serve(t, answer(documentFor(serverUUID)))
	for want, handler := range map[string]http.HandlerFunc{
		"not Nova's JSON": answer("<html>Sign in to this network</html>"),
		"no valid uuid":   answer(documentFor("../servers")),
		"limit of 1 MiB":  answer(strings.Repeat(" ", maxDocumentSize) + documentFor(serverUUID)),
		"302":             http.RedirectHandler(elsewhere+"/"+documentPath, http.StatusFound).ServeHTTP,
	} {
		url, _ := serve(t, handler)
		_, err := New(settings(url, config.MetadataService), t.TempDir()).Instance(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if followed.Load() != 0 {
		t.Error("a redirect was followed")
	}
}

func TestSilentServiceTimesOut(t *testing.T) {
	url, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s := settings(url, config.MetadataService)
	s.RequestTimeout = 50 * time.Millisecond
	if _, err := New(s, t.TempDir()).Instance(t.Context()); err == nil || !strings.Contains(err.Error(), "Timeout") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		documentFor(serverUUID), documentFor(""), `{"uuid": "a\n"}`, "null", `{"devices": 3}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, document string) {
		instance, err := parse(strings.NewReader(document))
		if err == nil && (instance.UUID == "" || strings.ContainsAny(instance.UUID, "/.?#% \n")) {
			t.Errorf("accepted the ID %q", instance.UUID)
		}
	})
}
