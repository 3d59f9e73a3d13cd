package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
	"github.com/moorline/moorline/pkg/suggest"
)

// retiredKey is a key that old files still carry, and that has no effect.
type retiredKey struct{ section, key, why string }

func retiredKeys() []retiredKey {
	return []retiredKey{
		{"LoadBalancer", "use-octavia", "Octavia is always used"},
		{"BlockStorage", "bs-version", "Cinder v3 is always used"},
	}
}

// restrictsAccess reports whether ignoring a key could admit someone whom it was meant to exclude.
// A floating network or subnet may be a private one.
func restrictsAccess(key string) bool {
	others := []string{"internal-lb", "max-shared-lb", "shared-lb-same-namespace", "user-data-namespace"}
	return strings.HasPrefix(key, "floating-") || slices.Contains(others, key)
}

// keyIndex lists the keys of every section.
type keyIndex struct {
	keys []string
	// homes gives the header of each key's section.
	homes map[string]string
}

func newKeyIndex(sections []section) keyIndex {
	index := keyIndex{homes: map[string]string{}}
	for _, s := range append(sections, section{name: globalSection, table: &global{}}) {
		for _, key := range s.table.settings().Keys() {
			index.keys, index.homes[key] = append(index.keys, key), header(s.name, "")
		}
	}
	return index
}

// restrictionMeant returns the key that restricts access which an ignored statement resembles, or "".
func (x keyIndex) restrictionMeant(s statement) string {
	key := strings.ToLower(s.key)
	meant := suggest.Nearest(key, x.keys)
	if meant == "" && suggest.HasWord(key, "internal") && !suggest.HasWord(key, "network") {
		meant = "internal-lb"
	}
	// max-shared-lb is a number, so 0 does not turn it off.
	asksNothing := !s.bare && s.value == "" || meant != "max-shared-lb" && setting.IsFalse(s.value)
	if !restrictsAccess(meant) || asksNothing {
		return ""
	}
	return meant
}

// refuseRestriction fails the file if an ignored statement was meant to restrict access, and reports whether it did.
func (d *document) refuseRestriction(in string, s statement) bool {
	meant := d.index.restrictionMeant(s)
	if meant != "" {
		d.fail(s.at, in+" "+s.key, "would be ignored here, but looks meant to limit access; write it as %s under %s, "+
			"or remove it", meant, d.index.homes[meant])
	}
	return meant != ""
}

// unknownKey handles a key that its section does not have.
func (d *document) unknownKey(section *openSection, s statement) {
	key := strings.ToLower(s.key)
	for _, retired := range retiredKeys() {
		if section.header == header(retired.section, "") && key == retired.key {
			d.warn(s.at, section.header+" "+key, "is retired and has no effect: %s; remove it", retired.why)
			return
		}
	}
	if d.refuseRestriction(section.header, s) || len(d.warnings) > maxProblems {
		return
	}
	hint := d.hintFor(section, key)
	if hint == "" && strings.Trim(s.value, "=") == "" {
		// The second line of a wrapped secret looks like this, so the key is not shown.
		d.warn(s.at, section.header, "an unknown key with no value is ignored")
		return
	}
	d.warn(s.at, fmt.Sprintf("%s %.80s", section.header, s.key), "unknown key, ignored%s", hint)
}

func (d *document) hintFor(in *openSection, key string) string {
	// Other OpenStack tools say project where this file says tenant, and differ in the os- prefix.
	for _, spelling := range []string{
		strings.Replace(key, "project", "tenant", 1), "os-" + key,
		strings.TrimPrefix(key, "os-"), strings.TrimSuffix(key, "-name"),
	} {
		if _, ok := in.settings.Find(spelling); ok {
			return "; did you mean " + spelling + "?"
		}
	}
	if home, ok := d.index.homes[key]; ok {
		return "; it belongs in " + home
	}
	return didYouMean(key, in.settings.Keys())
}

func didYouMean(name string, known []string) string {
	if nearest := suggest.Nearest(name, known); nearest != "" {
		return "; did you mean " + nearest + "?"
	}
	return ""
}
