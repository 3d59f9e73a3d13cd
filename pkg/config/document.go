package config

import (
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/suggest"
)

// document is the configuration while its files are being read.
type document struct {
	report
	config  *Config
	globals map[string]*global
	classes map[string]*LoadBalancerClass
	// opened holds each section met so far, by header.
	opened map[string]*openSection
}

type openSection struct {
	sectionReport
	settings []setting
}

func newDocument() *document {
	return &document{
		config:  Default(),
		globals: map[string]*global{},
		classes: map[string]*LoadBalancerClass{},
		opened:  map[string]*openSection{},
	}
}

func header(section, name string) string {
	if name == "" {
		return "[" + section + "]"
	}
	return fmt.Sprintf("[%s %q]", section, name)
}

func (d *document) apply(statements []statement) {
	var current *openSection
	inSection := false
	for _, s := range statements {
		switch {
		case s.section != "":
			current, inSection = d.enter(s), true
		case s.key == "":
		case !inSection:
			d.fail(s.at, "", "a key comes before any header; put [Global] above it")
			inSection = true
		case current != nil:
			d.assign(current, s)
		}
	}
}

// enter returns nil for a section whose keys are to be skipped.
func (d *document) enter(s statement) *openSection {
	switch {
	case s.section == brokenSection:
		return nil
	case strings.EqualFold(s.section, globalSection):
		return d.enterGlobal(s.subsection, s.at)
	case strings.EqualFold(s.section, classSection):
		if d.classes[s.subsection] == nil {
			d.classes[s.subsection] = &LoadBalancerClass{}
		}
		return d.open(header(classSection, s.subsection), d.classes[s.subsection], s.at)
	}
	known := []string{globalSection, classSection}
	for _, section := range d.config.sections() {
		known = append(known, section.name)
		if !strings.EqualFold(s.section, section.name) {
			continue
		}
		if s.subsection != "" {
			d.warn(s.at, header(section.name, s.subsection), "is ignored: this section takes no name")
			return nil
		}
		return d.open(header(section.name, ""), section.table, s.at)
	}
	d.warn(s.at, header(s.section, s.subsection), "unknown section, ignored%s", didYouMean(s.section, known))
	return nil
}

func (d *document) enterGlobal(name string, at place) *openSection {
	if d.globals[name] == nil {
		d.globals[name] = &global{}
		applyDefaults(d.globals[name])
	}
	return d.open(header(globalSection, name), d.globals[name], at)
}

func (d *document) open(header string, t table, at place) *openSection {
	if d.opened[header] == nil {
		d.opened[header] = &openSection{sectionReport{&d.report, header, map[string]place{"": at}}, t.settings()}
	}
	return d.opened[header]
}

func (d *document) useCloudsFile(path string) {
	d.enterGlobal("", place{file: path}).places["clouds-file"] = place{file: path}
	d.globals[""].useClouds, d.globals[""].cloudsFile = true, path
}

func (d *document) assign(section *openSection, s statement) {
	row, known := findSetting(section.settings, s.key)
	if !known {
		d.warnUnknown(section, s)
		return
	}
	section.places[row.key] = s.at
	switch {
	case row.value.retired:
		section.warn(row.key, "is retired and has no effect: %s; remove it", row.help)
	case s.bare && row.value.bare != nil:
		row.value.bare()
	case s.bare:
		section.fail(row.key, "has no value; write %s = and then %s", row.key, row.value.accepts)
	case row.value.set(s.value):
		if row.value.secret {
			warnMangledSecret(section.sectionReport, row.key, s)
		}
	case row.value.secret:
		section.fail(row.key, "the value is not accepted; write %s", row.value.accepts)
	default:
		section.fail(row.key, "%.80q is not accepted; write %s", s.value, row.value.accepts)
	}
}

func warnMangledSecret(r sectionReport, key string, s statement) {
	switch {
	case s.cutShort:
		r.warn(key, "looks cut short: # and ; start a comment, even inside a word; put the value in double quotes")
	case len(s.value) > 1 && strings.HasPrefix(s.value, "'") && strings.HasSuffix(s.value, "'"):
		r.warn(key, "the single quotes are part of the value; if they should not be, use double quotes")
	}
}

func findSetting(settings []setting, key string) (setting, bool) {
	for _, row := range settings {
		if strings.EqualFold(row.key, key) {
			return row, true
		}
	}
	return setting{}, false
}

func (d *document) warnUnknown(section *openSection, s statement) {
	if len(d.warnings) > maxProblems {
		return
	}
	hint := d.hintFor(section, strings.ToLower(s.key))
	if hint == "" && strings.Trim(s.value, "=") == "" {
		// This is what the second line of a wrapped secret looks like, so it is not quoted.
		d.warn(s.at, section.header, "an unknown key with no value is ignored")
		return
	}
	d.warn(s.at, fmt.Sprintf("%s %.80s", section.header, s.key), "unknown key, ignored%s", hint)
}

func (d *document) hintFor(in *openSection, key string) string {
	// Other OpenStack tools say project where this file says tenant.
	for _, spelling := range []string{strings.Replace(key, "project", "tenant", 1), "os-" +
		key, strings.TrimPrefix(key, "os-"), strings.TrimSuffix(key, "-name")} {
		if row, ok := findSetting(in.settings, spelling); ok {
			return "; did you mean " + row.key + "?"
		}
	}
	for _, other := range append(d.config.sections(), section{name: globalSection, table: &global{}}) {
		if _, ok := findSetting(other.table.settings(), key); ok {
			return "; it belongs in " + header(other.name, "")
		}
	}
	var known []string
	for _, row := range in.settings {
		if !row.value.retired {
			known = append(known, row.key)
		}
	}
	return didYouMean(key, known)
}

func didYouMean(name string, known []string) string {
	if nearest := suggest.Nearest(name, known); nearest != "" {
		return "; did you mean " + nearest + "?"
	}
	return ""
}

// finish runs the rules that span keys.
func (d *document) finish() {
	for _, section := range d.config.sections() {
		if rules, ok := section.table.(checker); ok {
			rules.check(d.open(header(section.name, ""), section.table, place{}).sectionReport)
		}
	}
	for name, class := range d.classes {
		if name == "" {
			at := d.opened[header(classSection, "")].places[""]
			d.warn(at, header(classSection, ""), `is ignored: give it a name, as in [LoadBalancerClass "internet"]`)
			continue
		}
		d.config.LoadBalancerClasses[name] = *class
	}
}
