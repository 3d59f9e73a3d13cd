package neutron_test

import (
	"fmt"
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestFiltersHoldWhenNeutronIgnoresThem(t *testing.T) {
	cloud := fakecloud.New(fakecloud.Options{IgnoreFilters: true})
	api, err := openstack.NewClient(cloud.Config(), openstack.Options{Transport: cloud})
	if err != nil {
		t.Fatal(err)
	}
	var servers []string
	for i := range 160 {
		servers = append(servers, cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("s", i)}).ID)
	}
	for name, tc := range map[string]struct {
		filter          neutron.PortFilter
		ports, requests int
	}{
		"a long list takes several requests": {neutron.PortFilter{DeviceIDs: servers[:150]}, 150, 2},
		"a repeated value counts once":       {neutron.PortFilter{DeviceIDs: []string{servers[0], servers[0]}}, 1, 1},
		"an empty list matches nothing":      {neutron.PortFilter{DeviceIDs: []string{}}, 0, 0},
		"all filters must hold": {
			neutron.PortFilter{DeviceIDs: servers[:5], Filter: neutron.Filter{Tag: "absent"}}, 0, 1,
		},
	} {
		cloud.ResetRequests()
		ports, err := neutron.New(api).ListPorts(t.Context(), tc.filter)
		requests := cloud.Count(fakecloud.Match{Service: fakecloud.Network})
		if err != nil || len(ports) != tc.ports || requests != tc.requests {
			t.Errorf("%s: %d ports in %d requests, %v", name, len(ports), requests, err)
		}
	}
}
