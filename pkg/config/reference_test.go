package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/golden"
	"github.com/moorline/moorline/tests/framework/reference"
)

const (
	referencePage   = "../../docs/configuration.md"
	generatedMarker = "<!-- The rest is generated from the tables in pkg/config by make generate. -->\n"

	limits = `
## Limits

A file past a limit is refused.

| What | Limit |
|---|---|
| Any file | %d MiB |
| cloud.conf | %d lines and %d sections; %d KiB in a comma-separated list |
| A section header or a YAML key | %d bytes |
| clouds.yaml | %d punctuation marks that can start a value; %d keys in one mapping, merged ones included |
`
)

func readReference(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestGeneratedReference(t *testing.T) {
	prose, _, _ := strings.Cut(readReference(t), generatedMarker)
	var page strings.Builder
	page.WriteString(prose + generatedMarker)
	sections := append([]section{{globalSection, "How to reach and log in to the cloud.", &global{}}},
		Default().sections()...)
	sections = append(sections, section{
		classSection + ` "name"`, "Networks and subnets that a Service picks with the `class` annotation.",
		&LoadBalancerClass{},
	})
	for _, s := range sections {
		fmt.Fprintf(&page, "\n## `[%s]`\n\n%s\n\n%s", s.name, s.about, reference.Table("Key", s.table.settings()))
	}
	page.WriteString("\n## Retired keys\n\nThese give a warning and have no effect.\n\n| Key | Why |\n|---|---|\n")
	for _, retired := range retiredKeys() {
		fmt.Fprintf(&page, "| `[%s] %s` | %s. |\n", retired.section, retired.key, retired.why)
	}
	page.WriteString("\n## Fields of clouds.yaml\n\n| Field | Key that it fills |\n|---|---|\n")
	for _, field := range yamlFields() {
		names := strings.Join(field.names, "` or `")
		if field.fallback != "" {
			names += "`, else `" + field.fallback
		}
		fmt.Fprintf(&page, "| `%s` | `%s` |\n", names, field.key)
	}
	page.WriteString("| `verify` or `insecure` | `tls-insecure` |\n")
	fmt.Fprintf(&page, limits, MaxFileSize>>20, maxLines, maxSections, maxListBytes>>10, maxNameBytes, maxYAMLMarks,
		maxYAMLKeys)
	golden.Check(t, referencePage, page.String())
}

func TestReferenceExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```(ini|yaml)\n(.*?)```").FindAllStringSubmatch(readReference(t), -1)
	if len(examples) == 0 {
		t.Fatal("no examples found")
	}
	f := files{}
	for _, example := range examples {
		path := map[string]string{"ini": "cloud.conf", "yaml": "/etc/config/clouds.yaml"}[example[1]]
		f[path] = example[2]
		loads(t, f.source(path))
	}
}
