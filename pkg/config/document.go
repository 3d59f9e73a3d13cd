package config

import (
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

// document is the configuration while its files are being read.
type document struct {
	report
	config  *Config
	globals map[string]*global
	classes map[string]*LoadBalancerClass
	// opened holds each section met so far, by header.
	opened map[string]*openSection
	index  keyIndex
}

type openSection struct {
	sectionReport
	settings setting.Table
}

func newDocument() *document {
	config := Default()
	return &document{
		config:  config,
		globals: map[string]*global{},
		classes: map[string]*LoadBalancerClass{},
		opened:  map[string]*openSection{},
		index:   newKeyIndex(config.sections()),
	}
}

func header(section, name string) string {
	if name == "" {
		return "[" + section + "]"
	}
	return fmt.Sprintf("[%s %q]", section, name)
}

func (d *document) apply(statements []statement) {
	var (
		// current is nil in a section that is ignored.
		current *openSection
		written string
	)
	for _, s := range statements {
		switch {
		case len(d.errors) > maxProblems:
			return
		case len(s.section)+len(s.subsection) > maxNameBytes:
			d.fail(s.at, "", "the header is longer than the limit of %d bytes", maxNameBytes)
			return
		case s.section != "":
			current, written = d.enter(s), header(s.section, s.subsection)
			if len(d.opened) > maxSections {
				d.fail(s.at, "", "there are more than %d sections", maxSections)
				return
			}
		case s.key == "", written == header(brokenSection, ""):
		case written == "":
			d.fail(s.at, "", "a key comes before any header; put [Global] above it")
			written = header(brokenSection, "")
		case current == nil:
			d.refuseRestriction(written, s)
		default:
			d.assign(current, s)
		}
	}
}

// enter returns nil for a section that is ignored.
func (d *document) enter(s statement) *openSection {
	switch {
	case s.section == brokenSection:
		return nil
	case strings.EqualFold(s.section, globalSection):
		return d.enterGlobal(s.subsection, s.at)
	case strings.EqualFold(s.section, classSection) && s.subsection == "":
		d.warn(s.at, header(classSection, ""), `is ignored: give it a name, as in [LoadBalancerClass "internet"]`)
		return nil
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
	if len(d.warnings) <= maxProblems {
		d.warn(s.at, header(s.section, s.subsection), "unknown section, ignored%s", didYouMean(s.section, known))
	}
	return nil
}

func (d *document) enterGlobal(name string, at place) *openSection {
	if d.globals[name] == nil {
		d.globals[name] = &global{}
		d.globals[name].settings().SetDefaults()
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
	row, known := section.settings.Find(strings.ToLower(s.key))
	if !known {
		d.unknownKey(section, s)
		return
	}
	section.places[row.Key] = s.at
	switch {
	case s.bare && row.Value.Bare != nil:
		row.Value.Bare()
	case s.bare:
		section.fail(row.Key, "has no value; write %s = and then %s", row.Key, row.Value.Accepts)
	default:
		if err := row.Value.Set(s.value); err != nil {
			section.fail(row.Key, "%v", err)
		} else if row.Value.Secret {
			warnMangledSecret(section.sectionReport, row.Key, s)
		}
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

// finish runs the rules that involve several keys.
func (d *document) finish() {
	for _, section := range d.config.sections() {
		if rules, ok := section.table.(checker); ok {
			rules.check(d.open(header(section.name, ""), section.table, place{}).sectionReport)
		}
	}
	for name, class := range d.classes {
		d.config.LoadBalancerClasses[name] = *class
	}
}
