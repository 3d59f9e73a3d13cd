package openstack

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

func TestLoginMethods(t *testing.T) {
	for name, tc := range map[string]struct {
		cloud config.Cloud
		want  string
	}{
		"names, with one domain for both": {
			config.Cloud{Username: "n", Password: "pw", ProjectName: "proj", DomainName: "D"},
			`{"methods":["password"],"password":{"user":{"domain":{"name":"D"},"name":"n","password":"pw"}}},` +
				`"scope":{"project":{"domain":{"name":"D"},"name":"proj"}}`,
		},
		"IDs before names": {
			config.Cloud{
				UserID: "u", Username: "n", Password: "pw", ProjectID: "p", ProjectName: "proj", DomainID: "d",
			},
			`{"methods":["password"],"password":{"user":{"id":"u","password":"pw"}}},"scope":{"project":{"id":"p"}}`,
		},
		"the user's domain before the general one": {
			config.Cloud{Username: "n", Password: "pw", UserDomainName: "U", DomainID: "d", ProjectName: "proj"},
			`{"methods":["password"],"password":{"user":{"domain":{"name":"U"},"name":"n","password":"pw"}}},` +
				`"scope":{"project":{"domain":{"id":"d"},"name":"proj"}}`,
		},
		"application credential, which takes no scope": {
			config.Cloud{ApplicationCredentialID: "a", ApplicationCredentialSecret: "s", ProjectID: "p"},
			`{"application_credential":{"id":"a","secret":"s"},"methods":["application_credential"]}`,
		},
		"trust with only a token": {
			config.Cloud{TrustID: "t", Token: "tok"},
			`{"methods":["token"],"token":{"id":"tok"}},"scope":{"OS-TRUST:trust":{"id":"t"}}`,
		},
		"trust, which prefers a password to a token": {
			config.Cloud{
				UserID: "u", Password: "pw", TrustID: "t", TrusteeID: "ee", TrusteePassword: "pw2",
				ProjectID: "p", Token: "tok",
			},
			`{"methods":["password"],"password":{"user":{"id":"ee","password":"pw2"}}},` +
				`"scope":{"OS-TRUST:trust":{"id":"t"}}`,
		},
		"token before password": {
			config.Cloud{Token: "tok", Username: "n", Password: "pw", ProjectID: "p"},
			`{"methods":["token"],"token":{"id":"tok"}},"scope":{"project":{"id":"p"}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withStub(t, func(t *testing.T, s *stub) {
				tc.cloud.AuthURL = testCloud().AuthURL
				if err := s.Reconfigure(t.Context(), tc.cloud); err != nil {
					t.Fatal(err)
				}
				if want := `{"auth":{"identity":` + tc.want + `}}`; s.logins[0] != want {
					t.Errorf("sent %s\nwant %s", s.logins[0], want)
				}
			})
		})
	}
}

func TestKeystoneV2(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.keystone = func(w http.ResponseWriter) bool {
			answer(200, `{"access":{"token":{"id":"t","expires":"2100-01-01T00:00:00","tenant":{"id":"p"}},
				"serviceCatalog":[{"type":"network","endpoints":[
					{"publicURL":"http://127.0.0.1/out","internalURL":"http://127.0.0.1/in"}
				]}]}}`)(w, nil)
			return true
		}
		cloud := config.Cloud{
			AuthURL: "http://127.0.0.1/v2.0", Username: "n", Password: "pw", ProjectName: "proj",
			EndpointType: "internal",
		}
		if err := s.Reconfigure(t.Context(), cloud); err != nil {
			t.Fatal(err)
		}
		s.mustGet(t)
		if s.requests[0] != "GET http://127.0.0.1/in/v2.0/ports" ||
			!strings.Contains(s.logins[0], `"tenantName":"proj"`) {
			t.Errorf("login %s, then %s", s.logins[0], s.requests[0])
		}
	})
}

func TestBurstOfRefusalsCausesOneLogin(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.mustGet(t)
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Auth-Token") == "token-1" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		var callers sync.WaitGroup
		for range 30 {
			callers.Go(func() {
				if err := s.send(t, http.MethodPost); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		s.wantCounts(t, 2, 61)
	})
}

func TestTokenIsRenewedAtHalfItsLife(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.mustGet(t)
		time.Sleep(29 * time.Minute)
		s.mustGet(t)
		s.wantCounts(t, 1, 2)
		time.Sleep(2 * time.Minute)
		s.mustGet(t)
		s.wantCounts(t, 2, 3)
	})
}

func TestTokenOutlastsKeystoneOutage(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.mustGet(t)
		s.keystone = func(w http.ResponseWriter) bool { w.WriteHeader(http.StatusServiceUnavailable); return true }
		time.Sleep(40 * time.Minute)
		s.mustGet(t)
		s.mustGet(t)
		s.wantCounts(t, 2, 3)
		time.Sleep(30 * time.Minute)
		wantKind(t, s.send(t, http.MethodGet), Unavailable)
	})
}

func TestDeletedCredentialIsNotAMissingResource(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.keystone = func(w http.ResponseWriter) bool {
			answer(404, `{"error":{"code":404,"message":"No credential with secret hunter2"}}`)(w, nil)
			return true
		}
		for range 5 {
			err := s.send(t, http.MethodGet)
			wantKind(t, err, Unauthorized)
			if strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the password is in %q", err)
			}
		}
		s.wantCounts(t, 1, 0)
	})
}

func TestServiceAddedToTheCatalogIsFound(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		s.catalog = []string{"compute"}
		wantKind(t, s.send(t, http.MethodGet), NoService)
		s.catalog = []string{"compute", "network"}
		for _, want := range []bool{false, true} {
			if has, err := s.Has(t.Context(), Network); has != want || err != nil {
				t.Errorf("Has = %v, %v; want %v", has, err, want)
			}
			time.Sleep(catalogRecheck)
		}
	})
}

func TestAMistypedRegionGetsTheCatalogsRegions(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		cloud := testCloud()
		cloud.Region = "elsewhere"
		if err := s.Reconfigure(t.Context(), cloud); err != nil {
			t.Fatal(err)
		}
		if err := s.send(t, http.MethodGet); err == nil ||
			!strings.HasSuffix(err.Error(), `"elsewhere"; set [Global] region to One`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestReconfigureKeepsTheLastGoodLogin(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		var token string
		s.serve(func(_ http.ResponseWriter, r *http.Request) { token = r.Header.Get("X-Auth-Token") })
		s.mustGet(t)
		rotated := testCloud()
		rotated.Password = "new"
		try := func(wantError, wantToken string) {
			t.Helper()
			err := s.Reconfigure(t.Context(), rotated)
			if (err == nil) != (wantError == "") || err != nil && !strings.Contains(err.Error(), wantError) {
				t.Errorf("got error %v, want %q", err, wantError)
			}
			if s.mustGet(t); token != wantToken {
				t.Errorf("sent %s, want %s", token, wantToken)
			}
		}
		s.keystone = func(w http.ResponseWriter) bool { w.WriteHeader(http.StatusUnauthorized); return true }
		try("401", "token-1")
		s.keystone, s.project = nil, "other"
		try("project other", "token-1")
		s.project = "p"
		try("", "token-4")
	})
}
