package barbican_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// uid starts with two hex digits, which Barbican would read as an escape after a "%".
const uid = "3f2a9c1e-0000-4000-8000-000000000001"

// fixture is a client of the fake cloud.
type fixture struct {
	*barbican.Client
	cloud *fakecloud.Cloud
	// intercept sees each request for secrets first, and may return the body of a reply to send in its place.
	intercept func(*http.Request) string
}

func newFixture(t *testing.T, options fakecloud.Options) *fixture {
	f := &fixture{cloud: fakecloud.New(options), intercept: func(*http.Request) string { return "" }}
	api, err := openstack.NewClient(f.cloud.Config(), openstack.Options{Transport: f})
	if err != nil {
		t.Fatal(err)
	}
	f.Client = barbican.New(api)
	return f
}

func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	if path.Base(request.URL.Path) == "secrets" {
		if body := f.intercept(request); body != "" {
			return &http.Response{StatusCode: 200, Body: io.NopCloser(strings.NewReader(body)), Request: request}, nil
		}
	}
	return f.cloud.RoundTrip(request)
}

func (f *fixture) add(name string) barbican.Secret {
	ref := f.cloud.AddCertificateSecret(name)
	return barbican.Secret{ID: path.Base(ref), Ref: ref, Name: name}
}

func TestASecretsLife(t *testing.T) {
	f, payload := newFixture(t, fakecloud.Options{}), []byte{0, 0xff, '\n'}
	created, err := f.CreateSecret(t.Context(), "ns/web-tls [service="+uid+"]", payload)
	if err != nil {
		t.Fatal(err)
	}
	if stored := f.cloud.Snapshot().Certificates.Get(created.ID); !bytes.Equal(stored.Payload, payload) {
		t.Errorf("stored %+v", stored)
	}
	if listed, err := f.Secrets(t.Context(), uid); err != nil || !slices.Equal(listed, []barbican.Secret{created}) {
		t.Errorf("listed %v, %v; want %v", listed, err, created)
	}
	for range 2 {
		if err := f.DeleteSecret(t.Context(), created.ID); err != nil {
			t.Error(err)
		}
	}
	if listed, err := f.Secrets(t.Context(), uid); err != nil || len(listed) > 0 {
		t.Errorf("listed %v, %v after the delete", listed, err)
	}
}

func TestSecretsMatchesTheTextExactly(t *testing.T) {
	texts := []string{uid, strings.ToUpper(uid), "a_c", "a%c", "abc", "a+c", "a c", `a\c`, "a%41", "aéc"}
	for _, options := range []fakecloud.Options{{}, {IgnoreFilters: true}, {PageSize: 1}, {PageSize: 2}} {
		synctest.Test(t, func(t *testing.T) {
			f, want := newFixture(t, options), map[string][]barbican.Secret{}
			for _, format := range []string{"%s", "<%s", "%s>", "<%s>"} {
				for _, text := range texts {
					want[text] = append(want[text], f.add(fmt.Sprintf(format, text)))
				}
			}
			f.add("")
			for _, text := range texts {
				if got, err := f.Secrets(t.Context(), text); err != nil || !slices.Equal(got, want[text]) {
					t.Errorf("%q: got %v, %v; want %v", text, got, err, want[text])
				}
			}
		})
	}
}

func TestOtherSecretsCostNoRequests(t *testing.T) {
	f, requests := newFixture(t, fakecloud.Options{}), 0
	for range 300 {
		f.add("other")
	}
	f.add(uid)
	f.intercept = func(*http.Request) string { requests++; return "" }
	if got, err := f.Secrets(t.Context(), uid); err != nil || len(got) != 1 || requests != 1 {
		t.Errorf("got %v, %v in %d requests", got, err, requests)
	}
}

func TestAListThatShiftsIsAnError(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		f := newFixture(t, fakecloud.Options{PageSize: 3})
		first := f.add(uid)
		for range 4 {
			f.add(uid)
		}
		f.intercept = func(request *http.Request) string {
			if request.URL.Query().Get("offset") != "0" {
				if err := f.DeleteSecret(t.Context(), first.ID); err != nil {
					t.Error(err)
				}
				if replaced {
					f.add(uid)
				}
			}
			return ""
		}
		if got, err := f.Secrets(t.Context(), uid); openstack.KindOf(err) != openstack.Unavailable || got != nil {
			t.Errorf("replaced %t: got %v, %v", replaced, got, err)
		}
	}
}

func TestAnIncompleteReplyIsNoList(t *testing.T) {
	one := fmt.Sprintf(`{"name":%q,"secret_ref":"https://barbican.invalid/v1/secrets/%[1]s"}`, uid)
	for _, body := range []string{
		`{}`, `{"total":0}`, `{"secrets":[]}`, `{"secrets":[],"total":1}`, `{"secrets":[],"total":1000000}`,
		`{"secrets":[` + one + `],"total":0}`, `{"secrets":[` + one + `],"total":2}`,
		`{"secrets":[{"name":"` + uid + `"}],"total":1}`,
	} {
		f := newFixture(t, fakecloud.Options{})
		f.intercept = func(*http.Request) string { return body }
		if got, err := f.Secrets(t.Context(), uid); openstack.KindOf(err) != openstack.Unavailable {
			t.Errorf("%s: got %v, %v", body, got, err)
		}
	}
}

func TestNoErrorRepeatsThePayload(t *testing.T) {
	payload := []byte("the bytes of a private key")
	encoded := base64.StdEncoding.EncodeToString(payload)
	check := func(t *testing.T, err error) {
		t.Helper()
		if text := fmt.Sprintf("%v %#v", err, err); err == nil || strings.Contains(text, encoded[:12]) ||
			strings.Contains(text, string(payload)) {
			t.Errorf("got %s", text)
		}
	}
	for _, echo := range []string{encoded, encoded[:20] + "...", string(payload)} {
		for _, status := range []int{400, 403, 500, 503} {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, fakecloud.Options{})
				f.cloud.Inject(fakecloud.Fault{
					Match: fakecloud.Match{Service: fakecloud.KeyManager}, Status: status, Message: "Bad " + echo,
				})
				// Enough failures open the circuit breaker, which repeats the last one.
				for range 12 {
					_, err := f.CreateSecret(t.Context(), "web", payload)
					check(t, err)
				}
			})
		}
		f := newFixture(t, fakecloud.Options{})
		f.intercept = func(*http.Request) string { return fmt.Sprintf(`{"secret_ref":"secrets/%s"}`, echo) }
		_, err := f.CreateSecret(t.Context(), "web", payload)
		check(t, err)
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	f := newFixture(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.Secrets: 0}})
	want := func(name string, size int, kind openstack.Kind, text string) {
		t.Helper()
		_, err := f.CreateSecret(t.Context(), name, make([]byte, size))
		if openstack.KindOf(err) != kind || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %s with %q", err, kind, text)
		}
	}
	want(strings.Repeat("n", 256), 1, openstack.Invalid, "the limit is 255")
	want("web", 15001, openstack.Invalid, "max_allowed_secret_in_bytes")
	want("web", 1, openstack.Quota, "quota of secrets")
	f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Service: fakecloud.KeyManager}, Status: 403})
	want("web", 1, openstack.Forbidden, `role "creator"`)
}

func TestAProxysNotFoundIsNoDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecloud.Options{})
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Service: fakecloud.KeyManager}, ProxyPage: true})
		if err := f.DeleteSecret(t.Context(), f.add("web").ID); openstack.KindOf(err) != openstack.Unavailable {
			t.Errorf("got %v", err)
		}
	})
}
