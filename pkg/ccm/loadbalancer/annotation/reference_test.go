package annotation

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/golden"
	"github.com/moorline/moorline/tests/framework/reference"
)

const (
	referencePage   = "../../../../docs/annotations.md"
	generatedMarker = "<!-- The rest is generated from pkg/ccm/loadbalancer/annotation by make generate. -->\n"

	portsIntro = "\n## One port\n\n" +
		"Put `moorline.io/port.PORT.` in front of these names. `PORT` is the number or the name of a TCP port.\n" +
		"They override the Service-wide annotations, and a port's number overrides its name.\n\n"

	limits = `
## Limits

Input past a limit is refused like any invalid value.

| What | Limit |
|---|---|
| Ports of a Service | %d |
| One value | %d KiB |
| A subnet pattern | %d bytes, and about %d characters with its repeats and classes written out |
| Unknown annotations with one of our prefixes | %d |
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
	for _, section := range new(Settings).sections(config.Default()) {
		table := strings.ReplaceAll(reference.Table("Annotation", section.table), openstackPrefix, "")
		fmt.Fprintf(&page, "\n## %s\n\n%s", section.title, table)
	}
	page.WriteString(portsIntro + reference.Table("Annotation", new(Stream).portTable(config.Default())))
	fmt.Fprintf(&page, limits, maxPorts, maxValueBytes>>10, ownership.MaxText, maxPatternSize, maxUnknown)
	golden.Check(t, referencePage, page.String())
}

func TestReferenceExamplesParse(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readReference(t), -1)
	if len(examples) == 0 {
		t.Fatal("no examples found")
	}
	for _, example := range examples {
		var service v1.Service
		if err := yaml.UnmarshalStrict([]byte(example[1]), &service); err != nil {
			t.Fatal(err)
		}
		if _, unknown, err := Parse(&service, config.Default()); err != nil || len(unknown) > 0 {
			t.Errorf("%s: %v, %q", service.Name, err, unknown)
		}
	}
}
