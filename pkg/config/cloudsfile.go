package config

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

// cloudsEntry is one cloud's fields in one file. Those under auth have the prefix "auth.".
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

// cloudsLayers is one cloud in secure.yaml, clouds.yaml and clouds-public.yaml. An earlier layer wins.
type cloudsLayers []cloudsEntry

// merged returns the winning value of each field.
func (l cloudsLayers) merged() cloudsEntry {
	all := cloudsEntry{}
	for _, entry := range slices.Backward(l) {
		maps.Copy(all, entry)
	}
	return all
}

// search returns the files called base in the given folders, and then where OpenStack's clients look.
func (s Source) search(base string, first ...string) []string {
	folders := slices.Concat(first, []string{"."})
	if home := s.Getenv("HOME"); home != "" {
		folders = append(folders, filepath.Join(home, ".config", "openstack"))
	}
	folders = append(folders, "/etc/openstack")
	var found []string
	for _, extension := range []string{".yaml", ".yml"} {
		for _, folder := range folders {
			path := filepath.Join(folder, base+extension)
			// A folder that this user may not enter, such as another's home, is skipped.
			if err := s.tryOpen(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
				found = append(found, path)
			}
		}
	}
	return found
}

func (s Source) tryOpen(path string) error {
	file, err := s.Open(path)
	if err == nil {
		_ = file.Close()
	}
	return err
}

// findCloudsFile returns "" after reporting an error. If the named file is missing it takes the only one in the
// usual places, because clusters that come from cloud-provider-openstack depend on that.
func (s Source) findCloudsFile(g *global, r sectionReport) string {
	named := cmp.Or(g.cloudsFile, s.Getenv("OS_CLIENT_CONFIG_FILE"))
	if named != "" && !errors.Is(s.tryOpen(named), fs.ErrNotExist) {
		return named
	}
	switch found := s.search("clouds"); {
	case named == "" && len(found) == 0:
		r.fail("clouds-file", "is not set, and there is no clouds.yaml in the working directory, "+
			"~/.config/openstack or /etc/openstack")
	case named == "":
		return found[0]
	case len(found) == 0:
		r.fail("clouds-file", "%s does not exist", named)
	case len(found) > 1:
		r.fail("clouds-file", "%s does not exist; write %s", named, setting.Alternatives(found))
	default:
		r.warn("clouds-file", "%s does not exist, so %s is used; write that path instead", named, found[0])
		return found[0]
	}
	return ""
}

// findLayers returns the chosen cloud, and reports whether its files were valid.
func (s Source) findLayers(g *global, r sectionReport) (cloudsLayers, bool) {
	before := len(r.report.errors)
	path := s.findCloudsFile(g, r)
	if path == "" {
		return nil, false
	}
	entries := s.readClouds(path, r.report, "clouds")
	if len(r.report.errors) > before {
		return nil, false
	}
	name, found := chooseCloud(cmp.Or(g.cloudName, s.Getenv("OS_CLOUD")), path, entries, r)
	if !found {
		return nil, false
	}
	companion := func(base string, topKeys ...string) map[string]yamlValue {
		if found := s.search(base, filepath.Dir(path)); len(found) > 0 {
			return s.readClouds(found[0], r.report, topKeys...)
		}
		return nil
	}
	layers := cloudsLayers{
		flatten(companion("secure", "clouds")[name], name, r.report),
		flatten(entries[name], name, r.report),
	}
	if own := layers.merged(); own.text("profile")+own.text("cloud") != "" {
		profile := cmp.Or(own.text("profile"), own.text("cloud"))
		defaults, ok := companion("clouds-public", "public_clouds", "clouds")[profile]
		if !ok {
			r.report.warn(entries[name].place(), "profile", "%s is in no clouds-public.yaml, and is ignored",
				setting.Quote(profile))
		}
		layers = append(layers, flatten(defaults, profile, r.report))
	}
	return layers, len(r.report.errors) == before
}

func chooseCloud(name, path string, entries map[string]yamlValue, r sectionReport) (string, bool) {
	names := slices.Sorted(maps.Keys(entries))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	_, found := entries[name]
	switch {
	case found:
	case len(names) == 0:
		r.report.fail(place{file: path}, "",
			"holds no cloud; its first line should be clouds:, with each cloud indented below by plain spaces")
	case strings.TrimSpace(name) == "":
		r.fail("cloud", "%s holds several clouds; set this key or OS_CLOUD to %s", path, setting.Alternatives(names))
	default:
		r.fail("cloud", "%s has no cloud %s; write %s", path, setting.Quote(name), setting.Alternatives(names))
	}
	return name, found
}
