package openstack

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// catalogEntry is one URL of a Keystone catalog of either version.
type catalogEntry struct {
	// serviceIndex tells apart two services of one type.
	serviceIndex                                   int
	serviceType, visibility, region, regionID, url string
}

// catalog has the entries of one visibility: public, internal or admin. gophercloud's own lookup is
// not used, because it takes the first entry that matches.
type catalog []catalogEntry

func newCatalog(entries []catalogEntry, visibility string) catalog {
	return slices.DeleteFunc(entries, func(e catalogEntry) bool { return e.visibility != visibility || e.url == "" })
}

// regions returns the regions in which the catalog has a service that Moorline uses.
func (c catalog) regions() []string {
	var regions []string
	for _, entry := range c {
		used := slices.ContainsFunc(services(), func(s Service) bool {
			return slices.Contains(s.facts().types, entry.serviceType)
		})
		if used && entry.region != "" {
			regions = append(regions, entry.region)
		}
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}

// endpoint is where a service answers.
type endpoint struct {
	// base is the URL without a version; request paths are relative to root.
	base, root string
	// ambiguity is set, and the URLs are not, if the catalog leaves open which service is meant.
	ambiguity error
}

// find looks in any region if none is given.
func (c catalog) find(service Service, region, projectID string) (_ endpoint, found bool) {
	for _, serviceType := range service.facts().types {
		var candidates []endpoint
		var owners []int
		for _, entry := range c {
			if entry.serviceType == serviceType &&
				(region == "" || region == entry.region || region == entry.regionID) {
				candidates = append(candidates, newEndpoint(service, entry.url, projectID))
				owners = append(owners, entry.serviceIndex)
			}
		}
		if len(candidates) > 0 {
			return choose(service, candidates, len(slices.Compact(owners)) == 1), true
		}
	}
	return endpoint{}, false
}

// choose accepts several URLs only if they belong to one service, and so lead to the same resources.
func choose(service Service, candidates []endpoint, oneService bool) endpoint {
	// HTTPS comes first, and the choice does not change with the catalog's order.
	slices.SortFunc(candidates, func(a, b endpoint) int {
		schemeA, _, _ := strings.Cut(a.root, ":")
		schemeB, _, _ := strings.Cut(b.root, ":")
		return cmp.Or(cmp.Compare(schemeB, schemeA), cmp.Compare(a.root, b.root))
	})
	candidates = slices.CompactFunc(candidates, func(a, b endpoint) bool { return a.base == b.base })
	if oneService || len(candidates) == 1 {
		return candidates[0]
	}
	var urls []string
	for _, candidate := range candidates {
		urls = append(urls, candidate.root)
	}
	return endpoint{ambiguity: &Error{Kind: Unavailable, Service: service, Message: fmt.Sprintf(
		"the catalog lists different services of this type in one region: %s. "+
			"Set another [Global] os-endpoint-type, or ask the cloud's administrator to list only one",
		strings.Join(urls, ", "))}}
}

// versionedURL splits a URL at its last version segment, which at most a project ID follows.
var versionedURL = regexp.MustCompile(`^(\w+://.+)/v\d+(?:\.\d+)?(/[^/]+)?$`)

// newEndpoint takes a catalog URL, which clouds write with or without version and project.
func newEndpoint(service Service, catalogURL, projectID string) endpoint {
	base, project := strings.TrimRight(catalogURL, "/"), ""
	if parts := versionedURL.FindStringSubmatch(base); parts != nil {
		base, project = parts[1], parts[2]
	} else if service == Volume {
		// Cinder needs the project in the path until microversion 3.67.
		project = "/" + projectID
	}
	return endpoint{base: base, root: base + "/" + service.facts().version + project}
}
