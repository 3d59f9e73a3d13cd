package barbican_test

import (
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestCheckAsksOnlyTheCatalogsBarbican(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{})
	api, err := openstack.NewClient(cloud.Config(), openstack.Options{Transport: cloud})
	if err != nil {
		t.Fatal(err)
	}
	_, id, _ := strings.Cut(cloud.AddCertificateContainer("site"), "/containers/")
	for text, want := range map[string]openstack.Kind{
		"https://elsewhere.invalid/v1/containers/" + id: openstack.Unknown,
		"secrets/" + id: openstack.NotFound,
		"secrets/..":    openstack.Invalid,
	} {
		ref, err := barbican.ParseRef(text)
		if err != nil {
			t.Fatal(err)
		}
		if err := barbican.New(api).Check(t.Context(), ref); openstack.KindOf(err) != want ||
			(err == nil) != (want == openstack.Unknown) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestParseRefRefusesOtherEndings(t *testing.T) {
	for _, text := range []string{"", "1234", "containers/", "v1/orders/1234", "secrets/1234/payload"} {
		if _, err := barbican.ParseRef(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
