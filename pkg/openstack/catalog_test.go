package openstack

import (
	"slices"
	"strings"
	"testing"
)

func TestEndpointForms(t *testing.T) {
	for _, tc := range []struct {
		service             Service
		catalog, base, root string
	}{
		{Compute, "https://h:8774/v2.1", "https://h:8774", "/v2.1"},
		{Compute, "https://h/compute/v2/abc", "https://h/compute", "/v2.1/abc"},
		{Network, "https://v2/", "https://v2", "/v2.0"},
		{LoadBalancer, "https://h/lb/v2.0/", "https://h/lb", "/v2"},
		{Volume, "https://h/v3/abc", "https://h", "/v3/abc"},
		{Volume, "https://h/volume", "https://h/volume", "/v3/p"},
	} {
		if got := newEndpoint(tc.service, tc.catalog, "p"); got.base != tc.base || got.root != tc.base+tc.root {
			t.Errorf("%s gave %+v", tc.catalog, got)
		}
	}
}

func TestSeveralEndpointsInOneRegion(t *testing.T) {
	nova := func(index int, url string) catalogEntry {
		return catalogEntry{index, "compute", "public", "One", "One", url}
	}
	for name, tc := range map[string]struct {
		entries       catalog
		root, refusal string
	}{
		"one service at two addresses": {
			catalog{nova(0, "http://a/v2.1"), nova(0, "https://b/v2.1")}, "https://b/v2.1", "",
		},
		"one address listed twice": {
			catalog{nova(0, "https://a/v2/p"), nova(1, "https://a/v2.1")}, "https://a/v2.1", "",
		},
		"two services": {
			catalog{nova(0, "https://b/v2.1"), nova(1, "https://a/v2.1")}, "", "https://a/v2.1, https://b/v2.1",
		},
	} {
		for range 2 {
			got, _ := tc.entries.find(Compute, "One", "p")
			if got.root != tc.root || tc.refusal != "" && !strings.Contains(got.ambiguity.Error(), tc.refusal) {
				t.Errorf("%s: got %+v", name, got)
			}
			slices.Reverse(tc.entries)
		}
	}
}

func TestOnlyOurServicesMakeARegion(t *testing.T) {
	regions := newCatalog([]catalogEntry{
		{0, "compute", "public", "Two", "Two", "https://a"},
		{0, "compute", "admin", "Hidden", "Hidden", "https://a"},
		{1, "volumev3", "public", "One", "One", "https://b"},
		{2, "object-store", "public", "Global", "Global", "https://c"},
		{3, "image", "public", "", "", "https://d"},
	}, "public").regions()
	if !slices.Equal(regions, []string{"One", "Two"}) {
		t.Errorf("got %q", regions)
	}
}
