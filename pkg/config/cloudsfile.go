package config

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// cloudsEntry is one cloud's fields. Those under auth have the prefix "auth.".
type cloudsEntry map[string]yamlValue

func flatten(entry yamlValue, name string, r *report) cloudsEntry {
	fields := cloudsEntry(entry.fields(r, name))
	for key, value := range fields["auth"].fields(r, "auth") {
		fields["auth."+key] = value
	}
	delete(fields, "auth")
	return fields
}

func (e cloudsEntry) text(key string) string {
	if value, ok := e[key]; ok && !value.isNull() {
		return value.Value
	}
	return ""
}

// searchPaths lists where OpenStack's clients look for a file, after the folders given.
func (s Source) searchPaths(base string, first ...string) []string {
	folders := slices.Concat(first, []string{"."})
	if home := s.Getenv("HOME"); home != "" {
		folders = append(folders, filepath.Join(home, ".config", "openstack"))
	}
	folders = append(folders, "/etc/openstack")
	var paths []string
	for _, extension := range []string{".yaml", ".yml"} {
		for _, folder := range folders {
			paths = append(paths, filepath.Join(folder, base+extension))
		}
	}
	return paths
}

// firstClouds reads the first of the paths that exists. It returns no path if none does.
func (s Source) firstClouds(paths []string, r *report) (string, map[string]yamlValue) {
	for _, path := range paths {
		// A folder that this user may not enter, such as another's home, holds nothing for us.
		file, err := s.Open(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && len(paths) > 1 {
			continue
		}
		if err == nil {
			_ = file.Close()
		}
		entries, _ := s.readClouds(path, r)
		return path, entries
	}
	return "", nil
}

// findCloudsFile falls back on the usual places when the named file is missing, because
// running clusters depend on that, but says so.
func (s Source) findCloudsFile(g *global, r sectionReport) (string, map[string]yamlValue) {
	named := cmp.Or(g.cloudsFile, s.Getenv("OS_CLIENT_CONFIG_FILE"))
	if named != "" {
		if path, entries := s.firstClouds([]string{named}, r.report); path != "" {
			return path, entries
		}
	}
	usual := s.searchPaths("clouds")
	path, entries := s.firstClouds(usual, r.report)
	switch {
	case path == "" && named != "":
		r.fail("clouds-file", "%s does not exist", named)
	case path == "":
		r.fail("clouds-file", "is not set, and there is none of %s", strings.Join(usual, ", "))
	case named != "":
		r.warn("clouds-file", "%s does not exist, so %s is used; name that one", named, path)
	}
	return path, entries
}

// findEntry returns the chosen cloud, laid over its profile and under secure.yaml.
func (s Source) findEntry(g *global, r sectionReport) (cloudsEntry, bool) {
	before := len(r.report.errors)
	path, entries := s.findCloudsFile(g, r)
	if len(r.report.errors) > before {
		return nil, false
	}
	names := slices.Sorted(maps.Keys(entries))
	name := cmp.Or(g.cloudName, s.Getenv("OS_CLOUD"))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	chosen, found := entries[name]
	switch {
	case len(names) == 0:
		r.report.fail(place{file: path}, "",
			"holds no cloud; its first line should be clouds:, with each cloud indented below")
	case name == "":
		r.fail("cloud", "%s holds several clouds; set this key or OS_CLOUD to %s", path, alternatives(names))
	case !found:
		r.fail("cloud", "%s has no cloud %q; write %s", path, name, alternatives(names))
	}
	if !found {
		return nil, false
	}
	entry := flatten(chosen, name, r.report)
	_, secure := s.firstClouds(s.searchPaths("secure", filepath.Dir(path)), r.report)
	maps.Copy(entry, flatten(secure[name], name, r.report))
	if profile := cmp.Or(entry.text("profile"), entry.text("cloud")); profile != "" {
		_, public := s.firstClouds(s.searchPaths("clouds-public", filepath.Dir(path)), r.report)
		if _, ok := public[profile]; !ok {
			r.report.warn(chosen.place(), "profile", "%q is in no clouds-public.yaml, and is ignored", profile)
		}
		defaults := flatten(public[profile], profile, r.report)
		maps.Copy(defaults, entry)
		entry = defaults
	}
	return entry, len(r.report.errors) == before
}
