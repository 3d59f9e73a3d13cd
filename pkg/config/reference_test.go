package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/golden"
)

const (
	referencePage   = "../../docs/configuration.md"
	generatedMarker = "<!-- The rest is generated from the tables in pkg/config by make generate. -->\n"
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
	sections = append(sections,
		section{classSection +
			` "name"`, "A set of placements that a Service picks with the `class` annotation.", &LoadBalancerClass{}})
	var retiredRows string
	for _, s := range sections {
		fmt.Fprintf(&page, "\n## `[%s]`\n\n%s\n\n| Key | Accepts | Default | Meaning |\n|---|---|---|---|\n",
			s.name, s.about)
		for _, row := range s.table.settings() {
			if row.value.retired {
				retiredRows += fmt.Sprintf("| `[%s] %s` | %s. |\n", s.name, row.key, row.help)
				continue
			}
			initial := ""
			if row.initial != "" {
				initial = "`" + row.initial + "`"
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", row.key, row.value.accepts, initial, row.help)
		}
	}
	page.WriteString("\n## Retired keys\n\nThese give a warning and have no effect.\n\n| Key | Why |\n|---|---|\n" +
		retiredRows)
	page.WriteString("\n## Fields of clouds.yaml\n\n| Field | Fills |\n|---|---|\n")
	for _, field := range yamlFields() {
		fmt.Fprintf(&page, "| `%s` | `%s` |\n", field.name, field.key)
	}
	page.WriteString("| `verify`, `insecure` | `tls-insecure` |\n")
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
