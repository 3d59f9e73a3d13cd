// Package contract holds the fake cloud to the behaviour of a real one. Every scenario runs on the
// fake of each release. With MOORLINE_E2E_CLOUD=real it also runs on the cloud in OS_CLOUD, which
// must be seeded like the lab. Every field that the fake of that release sent must then have come
// from the real cloud too.
package contract

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// onBoth runs a scenario on the fake of each release, in fake time, and if asked on the real cloud.
func onBoth(t *testing.T, scenario func(*session)) {
	t.Parallel()
	shapes := map[fakecloud.Release]map[string]string{}
	for _, release := range []fakecloud.Release{fakecloud.Zed, fakecloud.Epoxy} {
		t.Run("fake-"+string(release), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options, second := release.Options(), time.Second
				options.Delays = fakecloud.Delays{
					Server: second, LoadBalancerBuild: second, LoadBalancerChange: second, Volume: second,
					Attach: second, Snapshot: second,
				}
				cloud := fakecloud.New(options)
				shapes[release] = play(t, cloud.Config(), cloud, scenario).shapes
			})
		})
	}
	if os.Getenv("MOORLINE_E2E_CLOUD") != "real" {
		return
	}
	t.Run("real", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cloud.conf")
		if err := os.WriteFile(path, []byte("[Global]\nuse-clouds = true\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, _, err := config.Source{Paths: []string{path}, Clouds: []string{""}, Getenv: os.Getenv}.Load()
		if err != nil {
			t.Fatal(err)
		}
		played := play(t, loaded.Cloud, http.DefaultTransport, scenario)
		fakeShapes, realShapes := shapes[played.release], played.shapes
		for _, field := range slices.Sorted(maps.Keys(fakeShapes)) {
			parent := field[:strings.LastIndex(field, ".")]
			ours, theirs := fakeShapes[field], realShapes[field]
			if realShapes[parent] == "object" && ours != theirs &&
				(theirs == "" || ours != "null" && theirs != "null") {
				t.Errorf("%s is %s on the fake and %s on the real cloud", field, ours, cmp.Or(theirs, "absent"))
			}
		}
	})
}

func play(t *testing.T, login config.Cloud, transport http.RoundTripper, scenario func(*session)) *session {
	s := &session{T: t, next: transport, shapes: map[string]string{}}
	var err error
	if s.client, err = openstack.NewClient(login, openstack.Options{Transport: s}); err != nil {
		t.Fatal(err)
	}
	if s.release = fakecloud.Zed; s.newest(openstack.LoadBalancer).AtLeast(openstack.Version{Major: 2, Minor: 27}) {
		s.release = fakecloud.Epoxy
	}
	defer func() {
		for _, undo := range slices.Backward(s.undo) {
			undo()
		}
	}()
	scenario(s)
	return s
}

func (s *session) newest(service openstack.Service) openstack.Version {
	s.Helper()
	versions, err := s.client.Versions(s.Context(), service)
	if err != nil {
		s.Fatal(err)
	}
	return versions.Max
}

// byRelease picks what the session's cloud is expected to do.
func byRelease[T any](s *session, zed, epoxy T) T {
	if s.release == fakecloud.Zed {
		return zed
	}
	return epoxy
}

// session sends raw requests through the product's client, and keeps the raw replies.
type session struct {
	*testing.T
	client *openstack.Client
	next   http.RoundTripper
	last   reply
	// release is the one that the cloud is held to.
	release fakecloud.Release
	// shapes gives the JSON type of every field that was seen, by request and path.
	shapes map[string]string
	undo   []func()
}

func (s *session) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.last = reply{t: s.T, status: response.StatusCode, text: string(body)}
	_ = json.Unmarshal(body, &s.last.document)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

// api is one service, at one microversion.
type api struct {
	*session
	service openstack.Service
	version openstack.Version
	header  http.Header
}

func (s *session) nova() api    { return api{session: s, service: openstack.Compute}.at(2, 64) }
func (s *session) neutron() api { return api{session: s, service: openstack.Network} }
func (s *session) octavia() api { return api{session: s, service: openstack.LoadBalancer} }
func (s *session) cinder() api  { return api{session: s, service: openstack.Volume}.at(3, 51) }

func (a api) at(major, minor int) api {
	a.version = openstack.Version{Major: major, Minor: minor}
	return a
}

// try sends "METHOD path?query", then optionally a blank and a JSON body, formatted with the arguments.
func (a api) try(format string, args ...any) reply {
	a.Helper()
	parts := append(strings.SplitN(fmt.Sprintf(format, args...), " ", 3), "")
	path, query, _ := strings.Cut(parts[1], "?")
	request := openstack.Request{
		Service: a.service, Op: "contract", Method: parts[0], Path: path, Microversion: a.version, Header: a.header,
	}
	request.Query, _ = url.ParseQuery(query)
	if parts[2] != "" {
		request.Body = json.RawMessage(parts[2])
	}
	a.last = reply{}
	err := a.client.Do(context.Background(), request, nil)
	if a.last.status == 0 {
		a.Fatalf("%s: %v", format, err)
	}
	a.last.kind = openstack.KindOf(err)
	return a.last
}

// want is try for a request that must get that status.
func (a api) want(status int, format string, args ...any) reply {
	a.Helper()
	got := a.try(format, args...)
	if got.status != status {
		a.Errorf("%s: got %d, want %d: %.400s", format, got.status, status, got.text)
		return got
	}
	label, _, _ := strings.Cut(format, " {")
	a.noteShape(fmt.Sprintf("%s %d ", strings.ReplaceAll(label, ".", "_"), status)+".", got.document)
	return got
}

func (s *session) noteShape(path string, value any) {
	kind := fmt.Sprintf("%T", value)
	switch value := value.(type) {
	case nil:
		kind = "null"
	case map[string]any:
		kind = "object"
		for key, member := range value {
			s.noteShape(path+"."+strings.ReplaceAll(key, ".", "_"), member)
		}
	case []any:
		for _, item := range value {
			s.noteShape(path+".[]", item)
		}
	}
	s.shapes[path] = kind
}

// await reads the path until the field has the value. The field "" stands for the HTTP status.
func (a api) await(path, field, value string) reply {
	a.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
		got := a.try("GET %s", path)
		if field == "" && strconv.Itoa(got.status) == value || got.get(field) == value {
			return got
		}
		if time.Now().After(deadline) {
			a.Fatalf("%s never had %s %s: %.600s", path, field, value, got.text)
		}
	}
}

// create posts to a collection, has the resource deleted when the scenario ends, and returns its ID.
func (a api) create(status int, collection, format string, args ...any) (string, reply) {
	a.Helper()
	got := a.want(status, "POST "+collection+" "+format, args...)
	id := got.get(strings.Split(format, `"`)[1] + ".id")
	if id == absent {
		a.FailNow()
	}
	a.undo = append(a.undo, func() {
		path, query := collection+"/"+id, ""
		if collection == "lbaas/loadbalancers" {
			query = "?cascade=true"
		}
		for range 120 {
			if a.try("DELETE %s%s", path, query).status == http.StatusNotFound {
				return
			}
			time.Sleep(time.Second)
		}
		a.Errorf("%s is left over: %s", path, a.last.text)
	})
	return id, got
}

func (a api) idOf(collection, name string) string {
	a.Helper()
	return a.want(http.StatusOK, "GET "+collection+"?name=%s", name).get(strings.ReplaceAll(collection, "-", "_") +
		".0.id")
}

type reply struct {
	t        *testing.T
	status   int
	kind     openstack.Kind
	text     string
	document any
}

const absent = "<absent>"

// get follows a path such as "ports.0.id". A last step of "#" is a length.
func (r reply) get(path string) string {
	value := r.document
	for step := range strings.SplitSeq(path, ".") {
		list, isList := value.([]any)
		fields, _ := value.(map[string]any)
		index, err := strconv.Atoi(step)
		member, present := fields[step]
		switch {
		case isList && step == "#":
			value = len(list)
		case isList && err == nil && index < len(list):
			value = list[index]
		case present:
			value = member
		default:
			return absent
		}
	}
	return fmt.Sprint(value)
}

// has checks pairs of path and value.
func (r reply) has(pairs ...string) reply {
	r.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		if got := r.get(pair[0]); got != pair[1] {
			r.t.Errorf("%s is %s, want %s, in %.300s", pair[0], got, pair[1], r.text)
		}
	}
	return r
}

// is checks how the product's client classifies the refusal.
func (r reply) is(kind openstack.Kind) reply {
	r.t.Helper()
	if r.kind != kind {
		r.t.Errorf("the error is %s, want %s: %.300s", r.kind, kind, r.text)
	}
	return r
}

const (
	missingID = "00000000-0000-4000-8000-000000000000"
	null      = "<nil>"
)
