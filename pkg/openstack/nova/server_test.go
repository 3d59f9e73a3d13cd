package nova_test

import (
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestNamesStayText(t *testing.T) {
	names := []string{"web.1", "webx1", "a(b", `back\slash`, "größe", ".*"}
	for _, ignored := range []bool{false, true} {
		cloud := fakecloud.New(fakecloud.Options{IgnoreFilters: ignored})
		api, err := openstack.NewClient(cloud.Config(), openstack.Options{Transport: cloud})
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range names {
			cloud.AddServer(fakecloud.ServerSpec{Name: name})
		}
		for _, name := range names {
			found, err := nova.New(api).ListServers(t.Context(), nova.ServerFilter{NamePrefix: name})
			if err != nil || len(found) != 1 || found[0].Name != name {
				t.Errorf("%q found %d servers, %v", name, len(found), err)
			}
		}
	}
}
