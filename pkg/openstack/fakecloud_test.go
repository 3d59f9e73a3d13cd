package openstack_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func newClient(t testing.TB, cloud *fakecloud.Cloud, login config.Cloud) *openstack.Client {
	t.Helper()
	client, err := openstack.NewClient(login, openstack.Options{Transport: cloud})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func listNetworks(t *testing.T, client *openstack.Client) error {
	return client.Do(t.Context(), openstack.Request{Service: openstack.Network, Path: "networks"}, nil)
}

// exportedExpiry returns zero if the credential has no series.
func exportedExpiry(t *testing.T, login config.Cloud) int64 {
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "moorline_credentials_expiry_timestamp_seconds" &&
				series.GetLabel()[0].GetValue() == login.ApplicationCredentialID {
				return int64(series.GetGauge().GetValue())
			}
		}
	}
	return 0
}

func expiringLogin(cloud *fakecloud.Cloud, expires time.Time) config.Cloud {
	return config.Cloud{
		AuthURL: cloud.AuthURL(), ApplicationCredentialSecret: "s3cr3t",
		ApplicationCredentialID: cloud.AddExpiringCredential(expires.String(), "s3cr3t", expires),
	}
}

func TestCredentialWorksUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{Seed: 1})
		expires := time.Now().Add(3 * time.Hour)
		login := expiringLogin(cloud, expires)
		client := newClient(t, cloud, login)
		for ; time.Until(expires) > 0; time.Sleep(time.Minute) {
			if err := listNetworks(t, client); err != nil {
				t.Fatalf("%s before the end: %v", time.Until(expires), err)
			}
		}
		if got, known := client.CredentialExpiry(); !known || !got.Equal(expires) {
			t.Errorf("the expiry is %v, known %v", got, known)
		}
		if reads := cloud.Count(fakecloud.Match{Path: "application_credentials"}); reads != 1 {
			t.Errorf("the credential was read %d times", reads)
		}
		time.Sleep(time.Minute)
		if err := listNetworks(t, client); err == nil ||
			!strings.Contains(err.Error(), "expired at 2000-01-01T03:00:00Z") {
			t.Errorf("after the end: %v", err)
		}
		if got := exportedExpiry(t, login); got != expires.Unix() {
			t.Errorf("the metric is %d, want %d", got, expires.Unix())
		}
	})
}

func TestExpiryMetricFollowsTheCredentialInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{Seed: 2})
		soon, later := time.Now().Add(time.Hour), time.Now().Add(1000*time.Hour)
		first, second, lasting := expiringLogin(cloud, soon), expiringLogin(cloud, later),
			expiringLogin(cloud, time.Time{})
		retuned := first
		retuned.RateLimit = 5
		client := newClient(t, cloud, cloud.Config())
		for _, step := range []struct {
			login config.Cloud
			want  [3]int64
		}{
			{first, [3]int64{soon.Unix()}}, {retuned, [3]int64{soon.Unix()}},
			{second, [3]int64{1: later.Unix()}}, {lasting, [3]int64{}},
		} {
			if err := client.Reconfigure(t.Context(), step.login); err != nil {
				t.Fatal(err)
			}
			got := [3]int64{exportedExpiry(t, first), exportedExpiry(t, second), exportedExpiry(t, lasting)}
			if got != step.want {
				t.Errorf("got %v, want %v", got, step.want)
			}
		}
	})
}

func TestLoginWorksWhereTheCredentialCannotBeRead(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{Seed: 3})
	cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "application_credentials"}, Status: 403})
	if err := listNetworks(t, newClient(t, cloud, expiringLogin(cloud, time.Now().Add(time.Minute)))); err != nil {
		t.Error(err)
	}
}

func TestSeveralRegionsNeedTheSetting(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{OtherRegions: []string{"Far"}})
	login := cloud.Config()
	if err := listNetworks(t, newClient(t, cloud, login)); err != nil {
		t.Errorf("with a region: %v", err)
	}
	login.Region = ""
	_, err := newClient(t, cloud, login).Has(t.Context(), openstack.Volume)
	if err == nil || !strings.Contains(err.Error(), "set [Global] region to one of Far, RegionOne") {
		t.Errorf("without a region: %v", err)
	}
}

func TestANewRegionDoesNotStopARunningClient(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{})
	login := cloud.Config()
	login.Region = ""
	client := newClient(t, cloud, login)
	for range 3 {
		if err := listNetworks(t, client); err != nil {
			t.Fatal(err)
		}
		cloud.Configure(func(o *fakecloud.Options) { o.OtherRegions = []string{"Far"} })
		cloud.RevokeTokens()
	}
}

func TestVersionsBehindAGateway(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{VersionedRootsOnly: true})
	client := newClient(t, cloud, cloud.Config())
	for service, want := range map[openstack.Service]string{
		openstack.Compute: "2.93", openstack.Volume: "3.70", openstack.LoadBalancer: "2.14",
	} {
		if got, err := client.Versions(t.Context(), service); err != nil || got.Max.String() != want {
			t.Errorf("%s: got %v, %v; want %s", service, got, err, want)
		}
	}
}
