package openstack

import (
	"regexp"
	"strings"
)

// Service is an OpenStack API, by the name that people know it by.
type Service string

// The services that Moorline uses.
const (
	Compute      Service = "Nova"
	Network      Service = "Neutron"
	LoadBalancer Service = "Octavia"
	Volume       Service = "Cinder"
	KeyManager   Service = "Barbican"
	Image        Service = "Glance"

	keystone Service = "Keystone"
)

func services() []Service {
	return []Service{Compute, Network, LoadBalancer, Volume, KeyManager, Image}
}

// catalogFacts says how a service appears in the catalog.
type catalogFacts struct {
	// types are in order of preference.
	types []string
	// version is the URL segment of the API that we speak.
	version string
}

func (s Service) facts() catalogFacts {
	switch s {
	case Compute:
		return catalogFacts{[]string{"compute"}, "v2.1"}
	case Network:
		return catalogFacts{[]string{"network"}, "v2.0"}
	case LoadBalancer:
		return catalogFacts{[]string{"load-balancer"}, "v2"}
	case Volume:
		return catalogFacts{[]string{"volumev3", "block-storage", "block-store", "volume"}, "v3"}
	case KeyManager:
		return catalogFacts{[]string{"key-manager"}, "v1"}
	case Image:
		return catalogFacts{[]string{"image"}, "v2"}
	default:
		return catalogFacts{}
	}
}

// endpoint is where a service answers.
type endpoint struct {
	// base serves the version document; request paths are relative to root.
	base, root string
	region     string
}

// versionedURL splits a URL at its last version segment, which at most a project ID follows.
var versionedURL = regexp.MustCompile(`^(\w+://.+)/v\d+(?:\.\d+)?(/[^/]+)?$`)

// newEndpoint takes a catalog URL, which clouds write with or without version and project.
func newEndpoint(service Service, catalogURL, region, projectID string) endpoint {
	base, project := strings.TrimRight(catalogURL, "/"), ""
	if parts := versionedURL.FindStringSubmatch(base); parts != nil {
		base, project = parts[1], parts[2]
	} else if service == Volume {
		// Cinder needs the project in the path until microversion 3.67.
		project = "/" + projectID
	}
	return endpoint{base: base, root: base + "/" + service.facts().version + project, region: region}
}

// catalogEntry is one URL of a Keystone catalog of either version.
type catalogEntry struct {
	serviceType, visibility, region, regionID, url string
}

func findEndpoint(catalog []catalogEntry, service Service, visibility, region, projectID string) (endpoint, bool) {
	for _, serviceType := range service.facts().types {
		for _, entry := range catalog {
			inRegion := region == "" || region == entry.region || region == entry.regionID
			if entry.serviceType == serviceType && entry.visibility == visibility && inRegion && entry.url != "" {
				return newEndpoint(service, entry.url, entry.region, projectID), true
			}
		}
	}
	return endpoint{}, false
}
