package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/utils"
	"k8s.io/klog/v2"
)

const microversionHeader = "Openstack-Api-Version"

// Version is an API version or microversion.
type Version struct{ Major, Minor int }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AtLeast reports whether v is other or later.
func (v Version) AtLeast(other Version) bool { return compareVersions(v, other) >= 0 }

func compareVersions(a, b Version) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor))
}

// parseVersion reads "v2" or "2.27", and gives zero for anything else.
func parseVersion(text string) Version {
	major, minor, _ := utils.ParseVersion(text)
	return Version{major, minor}
}

// VersionRange is what a service offers.
type VersionRange struct {
	Min, Max Version
	// Assumed is set if a gateway hides the service's versions. Max is then a safe minimum.
	Assumed bool
}

// discovery remembers a service's versions until the next login, so that upgrades are noticed.
type discovery struct {
	lock  semaphore
	known *VersionRange
}

// Versions returns the microversions of Nova and Cinder, and the API versions of the others.
// A failed request is an error and is not remembered. gophercloud's discovery is not used, because
// it reports an outage as a service without microversions.
func (c *Client) Versions(ctx context.Context, service Service) (VersionRange, error) {
	s, err := c.account.Load().sessionFor(ctx, service)
	if err != nil {
		return VersionRange{}, err
	}
	d := s.versions[service]
	if err := d.lock.acquire(ctx); err != nil {
		return VersionRange{}, err
	}
	defer d.lock.release()
	if d.known == nil {
		// Every other caller waits for this one.
		offered, err := c.discover(WithPriority(ctx, InProgress), service, s.endpoints[service].base)
		if err != nil {
			return VersionRange{}, err
		}
		d.known = &offered
	}
	return *d.known, nil
}

// errNoDocument means that a URL answers, but not with the service's versions.
var errNoDocument = errors.New("no version document")

// discover falls back step by step, because a gateway may expose only the versioned root.
func (c *Client) discover(ctx context.Context, service Service, base string) (VersionRange, error) {
	facts := service.facts()
	offered, err := c.readVersions(ctx, service, base+"/")
	if errors.Is(err, errNoDocument) && facts.microversionName != "" {
		offered, err = c.readVersions(ctx, service, base+"/"+facts.version+"/")
	}
	if !errors.Is(err, errNoDocument) || facts.probe == "" {
		return offered, err
	}

	// Only an ordinary request tells such a gateway from an outage.
	probe := Request{Service: service, Op: "version_list", Path: facts.probe}
	if facts.microversionName != "" {
		probe.Header = http.Header{microversionHeader: {facts.microversionName + " latest"}}
	}
	header, err := c.send(ctx, probe, &envelope{})
	if IsNotFound(err) {
		// Callers would take that for the resource that they are after.
		err = probe.unusable("%v", err)
	}
	if err != nil {
		return VersionRange{}, err
	}
	oldest := parseVersion(facts.version)
	_, number, _ := strings.Cut(header.Get(microversionHeader), " ")
	if latest := parseVersion(number); latest.Major == oldest.Major {
		return VersionRange{Min: oldest, Max: latest}, nil
	}
	// An outage may have ended between the two requests.
	if offered, err = c.readVersions(ctx, service, base+"/"); !errors.Is(err, errNoDocument) {
		return offered, err
	}
	klog.FromContext(ctx).Info("Warning: the service's versions are hidden, so newer features are off. "+
		"Ask the cloud's administrator to expose the URL",
		"service", service, "url", base+"/", "assumed", facts.assumed)
	return VersionRange{Min: oldest, Max: facts.assumed, Assumed: true}, nil
}

type versionEntry struct {
	ID         string `json:"id"`
	MinVersion string `json:"min_version"`
	Version    string `json:"version"`
}

// readVersions keeps to the major version that we speak. The order of entries means nothing.
func (c *Client) readVersions(ctx context.Context, service Service, url string) (VersionRange, error) {
	request := Request{Service: service, Op: "version_list", versionDocument: url}
	var document struct {
		Versions []versionEntry `json:"versions"`
		Version  versionEntry   `json:"version"`
	}
	if err := c.Do(ctx, request, &document); err != nil && !request.documentHidden(err) {
		return VersionRange{}, err
	}
	spoken := parseVersion(service.facts().version)
	var offered []Version
	for _, entry := range append(document.Versions, document.Version) {
		for _, text := range []string{entry.ID, entry.MinVersion, entry.Version} {
			if version := parseVersion(text); version.Major == spoken.Major && version.AtLeast(spoken) {
				offered = append(offered, version)
			}
		}
	}
	if len(offered) == 0 {
		failure := request.unusable("%s has no version document that offers %s", url, service.facts().version)
		failure.cause = errNoDocument
		return VersionRange{}, failure
	}
	return VersionRange{
		Min: slices.MinFunc(offered, compareVersions), Max: slices.MaxFunc(offered, compareVersions),
	}, nil
}

// documentHidden reports whether err is what a gateway answers for a version document that it does
// not expose. Such an answer says nothing about the token or the service's health.
func (r Request) documentHidden(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && r.versionDocument != "" && failure.Service == r.Service && !failure.heldBack &&
		failure.Kind != Throttled && failure.Status != 0 && failure.Status < http.StatusInternalServerError
}
