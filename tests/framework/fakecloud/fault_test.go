package fakecloud_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// client sends single requests, with no retry that could hide a fault.
type client struct {
	t     testing.TB
	cloud *fakecloud.Cloud
	token string
}

func logIn(t testing.TB, options fakecloud.Options) *client {
	c := &client{t: t, cloud: fakecloud.New(options)}
	reply, _, err := c.send(t.Context(), http.MethodPost, "identity/v3/auth/tokens", fmt.Sprintf(
		`{"auth":{"identity":{"methods":["password"],"password":{"user":{"id":%q,"password":%q}}},`+
			`"scope":{"project":{"id":%q}}}}`,
		fakecloud.UserID, fakecloud.Password, fakecloud.ProjectID))
	if err != nil {
		t.Fatal(err)
	}
	c.token = reply.Header.Get("X-Subject-Token")
	return c
}

// head is a reply without its body.
type head struct {
	StatusCode int
	Header     http.Header
}

func (c *client) send(ctx context.Context, method, path, body string) (head, string, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.cloud.URL()+"/"+path, strings.NewReader(body))
	if err != nil {
		return head{}, "", err
	}
	request.Header.Set("X-Auth-Token", c.token)
	reply, err := c.cloud.RoundTrip(request)
	if err != nil {
		return head{}, "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return head{reply.StatusCode, reply.Header}, string(text), err
}

func (c *client) get(path string) (int, string) {
	c.t.Helper()
	reply, text, err := c.send(c.t.Context(), http.MethodGet, path, "")
	if err != nil {
		c.t.Fatal(err)
	}
	return reply.StatusCode, text
}

const (
	groups   = "network/v2.0/security-groups"
	newGroup = `{"security_group":{"name":"new"}}`
)

func TestFaultsOnAWrite(t *testing.T) {
	for name, test := range map[string]struct {
		fault   fakecloud.Fault
		reply   string
		applied bool
	}{
		"status":       {fakecloud.Fault{Status: 503}, `503 {"NeutronError"`, false},
		"status after": {fakecloud.Fault{Status: 500, AfterEffect: true}, "500 ", true},
		"proxy page":   {fakecloud.Fault{ProxyPage: true}, "404 <html>", false},
		"lost request": {fakecloud.Fault{Disconnect: true}, "connection reset", false},
		"lost reply":   {fakecloud.Fault{Disconnect: true, AfterEffect: true}, "connection reset", true},
		"hang":         {fakecloud.Fault{Hang: true}, "context deadline", false},
		"hang after":   {fakecloud.Fault{Hang: true, AfterEffect: true}, "context deadline", true},
		"delay":        {fakecloud.Fault{Delay: time.Second}, "201 ", true},
		"other service": {
			fakecloud.Fault{Status: 503, Match: fakecloud.Match{Service: fakecloud.Compute}}, "201 ", true,
		},
		"not its turn to go": {fakecloud.Fault{Status: 503, Skip: 1}, "201 ", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, hooked := logIn(t, fakecloud.Options{}), false
				c.cloud.Inject(test.fault)
				c.cloud.OnWrite(func(fakecloud.Request) { hooked = true })
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				reply, text, err := c.send(ctx, http.MethodPost, groups, newGroup)
				got := fmt.Sprint(err)
				if err == nil {
					got = fmt.Sprint(reply.StatusCode, " ", text)
				}
				if !strings.HasPrefix(got, test.reply) {
					t.Errorf("got %.60s, want %s", got, test.reply)
				}
				if applied := c.cloud.Snapshot().SecurityGroups.Len() == 2; applied != test.applied ||
					hooked != test.applied {
					t.Errorf("applied: %t, hook called: %t, want %t", applied, hooked, test.applied)
				}
			})
		})
	}
}

func TestAFaultHitsOnlyItsWindow(t *testing.T) {
	c := logIn(t, fakecloud.Options{})
	c.cloud.Inject(fakecloud.Fault{Status: 429, Skip: 1, Times: 2})
	for i, want := range []int{200, 429, 429, 200} {
		if got, _ := c.get(groups); got != want {
			t.Errorf("request %d: got %d, want %d", i, got, want)
		}
	}
}

func TestAHookCanCrashTheCaller(t *testing.T) {
	c := logIn(t, fakecloud.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	c.cloud.OnWrite(func(fakecloud.Request) { cancel() })
	for range 2 {
		if _, _, err := c.send(ctx, http.MethodPost, groups, newGroup); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want a cancelled request", err)
		}
	}
	if writes := c.cloud.Writes(); len(writes) != 1 || !writes[0].Applied {
		t.Errorf("want only the first write, got %v", writes)
	}
}

func TestListsThatMisbehave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := logIn(t, fakecloud.Options{})
		shows := func(query, text string, want bool) {
			t.Helper()
			if _, body := c.get(groups + query); strings.Contains(body, text) != want {
				t.Errorf("%q shows %s: %t, want %t", query, text, !want, want)
			}
		}
		old := c.cloud.AddSecurityGroup("old")
		shows("?name=other", old.ID, false)
		c.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters = true })
		shows("?name=other", old.ID, true)

		time.Sleep(time.Minute)
		c.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 10 * time.Second })
		young := c.cloud.AddSecurityGroup("young")
		if err := c.cloud.Do(fakecloud.Network, http.MethodDelete, "security-groups/"+old.ID, nil, nil); err != nil {
			t.Fatal(err)
		}
		shows("", old.ID, true)
		shows("", young.ID, false)
		shows("/"+young.ID, "young", true)
		time.Sleep(11 * time.Second)
		shows("", old.ID, false)
		shows("", young.ID, true)

		c.cloud.Configure(func(o *fakecloud.Options) { o.PageSize = 1 })
		shows("", young.ID, false)
		shows("", "marker="+fakecloud.DefaultGroupID, true)
		shows("?marker="+fakecloud.DefaultGroupID, young.ID, true)
	})
}

func TestTokensEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, end := range map[string]func(*fakecloud.Cloud){
			"expiry":   func(*fakecloud.Cloud) { time.Sleep(time.Hour) },
			"revoked":  (*fakecloud.Cloud).RevokeTokens,
			"password": func(cloud *fakecloud.Cloud) { cloud.SetPassword("other") },
		} {
			c := logIn(t, fakecloud.Options{})
			before, _ := c.get(groups)
			end(c.cloud)
			if after, _ := c.get(groups); before != http.StatusOK || after != http.StatusUnauthorized {
				t.Errorf("%s: got %d then %d", name, before, after)
			}
		}
	})
}

func TestProjectsAreApart(t *testing.T) {
	c := logIn(t, fakecloud.Options{})
	other, _ := c.cloud.AddProject("other")
	path := "compute/v2.1/servers/" + c.cloud.AddServer(fakecloud.ServerSpec{Name: "theirs", ProjectID: other}).ID
	if got, _ := c.get(path); got != http.StatusNotFound {
		t.Errorf("a member got %d", got)
	}
	c.cloud.SetAdmin(true)
	if got, _ := c.get(path); got != http.StatusOK {
		t.Errorf("an administrator got %d", got)
	}
}

func TestASnapshotSharesNothing(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{})
	server := cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
	cloud.Snapshot().Servers.Get(server.ID).Addresses["private"][0].Address = "changed"
	if got := cloud.Snapshot().Servers.Get(server.ID).Address(); got != server.Address() {
		t.Errorf("the address became %s", got)
	}
}

func BenchmarkLargeProject(b *testing.B) {
	c := logIn(b, fakecloud.Options{PrivateCIDR: "10.0.0.0/16"})
	var devices []string
	for i := range 6000 {
		devices = append(devices,
			"device_id="+c.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("server-", i)}).ID)
	}
	for range 500 {
		addBalancer(b, c.cloud, 80, "TCP", "", "10.0.0.5", 30000)
	}
	for name, path := range map[string]string{
		"1000 servers":       "compute/v2.1/servers/detail",
		"no changed server":  "compute/v2.1/servers/detail?changes-since=2100-01-01T00:00:00Z",
		"100 servers' ports": "network/v2.0/ports?" + strings.Join(devices[:100], "&"),
		"500 load balancers": "load-balancer/v2/lbaas/loadbalancers",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if status, text := c.get(path); status != http.StatusOK {
					b.Fatal(text)
				}
			}
		})
	}
}
