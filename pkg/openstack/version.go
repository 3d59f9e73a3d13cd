package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Version is an API version or microversion.
type Version struct{ Major, Minor int }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AtLeast reports whether v is other or later.
func (v Version) AtLeast(other Version) bool { return compareVersions(v, other) >= 0 }

func compareVersions(a, b Version) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor))
}

// VersionRange is what a service offers.
type VersionRange struct{ Min, Max Version }

// discovery remembers a service's versions until the next login, so that upgrades are noticed.
type discovery struct {
	asking turn
	known  *VersionRange
}

type versionEntry struct {
	ID         string `json:"id"`
	MinVersion string `json:"min_version"`
	Version    string `json:"version"`
}

// Versions returns the microversions of Nova and Cinder, and the API versions of the others.
// A failed request is an error and is not remembered.
func (c *Client) Versions(ctx context.Context, service Service) (VersionRange, error) {
	s, err := c.account.Load().sessionFor(ctx, service)
	if err != nil {
		return VersionRange{}, err
	}
	d := s.versions[service]
	if err := d.asking.take(ctx); err != nil {
		return VersionRange{}, err
	}
	defer d.asking.release()
	if d.known == nil {
		request := Request{Service: service, Op: "version_list", discovery: true}
		entries, err := Fetch[[]versionEntry](ctx, c, request, "versions")
		if err != nil {
			if IsNotFound(err) {
				// Callers would take that for the resource that they are after.
				err = request.unusable("no version document: %v", err)
			}
			return VersionRange{}, err
		}
		offered := offeredVersions(service, entries)
		if len(offered) == 0 {
			return VersionRange{}, request.unusable("the version document does not offer %s", service.facts().version)
		}
		d.known = &VersionRange{
			Min: slices.MinFunc(offered, compareVersions), Max: slices.MaxFunc(offered, compareVersions),
		}
	}
	return *d.known, nil
}

// offeredVersions keeps to the major version that we speak. The order of entries means nothing.
func offeredVersions(service Service, entries []versionEntry) []Version {
	spoken := parseVersion(service.facts().version)
	var offered []Version
	for _, entry := range entries {
		for _, text := range []string{entry.ID, "v" + entry.MinVersion, "v" + entry.Version} {
			if version := parseVersion(text); version.Major == spoken.Major && version.AtLeast(spoken) {
				offered = append(offered, version)
			}
		}
	}
	return offered
}

// parseVersion reads "v2" or "v2.27", and gives zero for the parts that it cannot.
func parseVersion(text string) Version {
	var version Version
	_, _ = fmt.Sscanf(text, "v%d.%d", &version.Major, &version.Minor)
	return version
}
