package fakecloud

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
)

// version is a microversion, or one of Octavia's minor versions.
type version struct{ major, minor int }

func parseVersion(text string) (v version, err error) {
	_, err = fmt.Sscanf(text, "%d.%d", &v.major, &v.minor)
	return v, err
}

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }

func (c *Cloud) maxVersion(service Service) version {
	newest := map[Service]string{Compute: "2.93", LoadBalancing: "2.26", BlockStorage: "3.70"}
	return must(parseVersion(cmp.Or(c.options.MaxVersions[service], newest[service], "1.0")))
}

// since reports whether the request may use what came with that minor version.
func (r *call) since(minor int) bool { return r.version.minor >= minor }

// allowedSince adds attributes to an allowed list if the request's version knows them.
func (r *call) allowedSince(minor int, names string) string {
	if r.since(minor) {
		return " " + names
	}
	return ""
}

func requestedVersion(header http.Header) string {
	_, number, _ := strings.Cut(header.Get("OpenStack-API-Version"), " ")
	return cmp.Or(number, header.Get("X-OpenStack-Nova-API-Version"))
}

func (r *call) negotiate() error {
	newest := r.maxVersion(r.Service)
	r.version = newest
	oldest, versioned := map[Service]version{Compute: {2, 1}, BlockStorage: {3, 0}}[r.Service]
	if !versioned {
		return nil
	}
	switch r.Microversion {
	case "latest":
	case "":
		r.version = oldest
	default:
		wanted, err := parseVersion(r.Microversion)
		if err != nil {
			return invalid("API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.",
				r.Microversion)
		}
		if wanted.major != newest.major || wanted.minor < oldest.minor || wanted.minor > newest.minor {
			return fail(http.StatusNotAcceptable,
				"Version %s is not supported by the API. Minimum is %s and maximum is %s.", wanted, oldest, newest)
		}
		r.version = wanted
	}
	r.setHeader("OpenStack-API-Version", fmt.Sprintf("%s %s", r.Service, r.version))
	return nil
}

func (s Service) root() string {
	switch s {
	case Compute:
		return "v2.1"
	case Network:
		return "v2.0"
	case LoadBalancing, Images:
		return "v2"
	case KeyManager:
		return "v1"
	default:
		return "v3"
	}
}

func (r *call) rootExists() bool {
	root, _, _ := strings.Cut(r.root, "/")
	if root == "" {
		return !r.options.VersionedRootsOnly
	}
	return root == r.Service.root() || r.Service == LoadBalancing && root == "v2.0"
}

func (r *call) versionDocument() (int, any, error) {
	root, newest := r.Service.root(), r.maxVersion(r.Service)
	entry := func(id, status string) object {
		self := object{"rel": "self", "href": fmt.Sprintf("%s/%s/%s/", r.origin, r.Service, root)}
		return object{"id": id, "status": status, "updated": "2022-08-31T00:00:00Z", "links": []object{self}}
	}
	current := entry(root, "CURRENT")
	status, versions := http.StatusMultipleChoices, any([]object{current})
	switch r.Service {
	case Identity:
		current["id"], current["status"] = "v3.14", "stable"
		versions = object{"values": versions}
	case Compute:
		status, current["min_version"], current["version"] = http.StatusOK, "2.1", newest.String()
		legacy := entry("v2.0", "SUPPORTED")
		legacy["min_version"], legacy["version"] = "", ""
		versions = []object{legacy, current}
	case BlockStorage:
		current["id"], current["min_version"], current["version"] = "v3.0", "3.0", newest.String()
	case LoadBalancing:
		var all []object
		for minor := range newest.minor {
			all = append(all, entry(fmt.Sprintf("v2.%d", minor), "SUPPORTED"))
		}
		status, versions = http.StatusOK, append(all, entry("v"+newest.String(), "CURRENT"))
	case Network:
		status = http.StatusOK
	case Images:
		current["id"] = "v2.15"
	case KeyManager:
		current["status"] = "stable"
		versions = object{"values": versions}
	}
	switch {
	case r.root == "":
		return status, object{"versions": versions}, nil
	case r.Service == BlockStorage && r.root == root:
		return http.StatusOK, object{"versions": versions}, nil
	case r.Service == Identity || r.Service == Compute || r.Service == KeyManager:
		return http.StatusOK, object{"version": current}, nil
	default:
		return 0, nil, errNoRoute
	}
}
