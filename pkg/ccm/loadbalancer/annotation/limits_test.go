package annotation

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/memcap"
)

// crowded returns a Service with the most ports, and count annotations whose keys come from format.
func crowded(format string, count int) *v1.Service {
	service := serviceWith()
	service.Spec.Ports = nil
	for i := range int32(maxPorts) {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{Name: fmt.Sprint("p", i), Port: 1000 + i})
	}
	for i := range count {
		service.Annotations[fmt.Sprintf(format, 1000+i)] = "x"
	}
	return service
}

type hostileService struct {
	name    string
	service *v1.Service
	// want is part of the error or of the warnings.
	want string
}

func hostileServices() []hostileService {
	pattern := func(text string) *v1.Service { return serviceWith("floating-subnet", text) }
	return []hostileService{
		{"long pattern", pattern("~" + strings.Repeat("a{1000}", 3300)), "the limit is 255"},
		{"many repeats", pattern("~" + strings.Repeat("a{1000}", 36)), "too complex"},
		{"one long repeat", pattern("~(" + strings.Repeat("ab", 120) + "){1000}"), "too complex"},
		{"repeated class", pattern(`~\pL{900}`), "too complex"},
		{"folded ranges", pattern("~(?i)[" + strings.Repeat("B-\U0001E942", 41) + "]"), "outside ASCII"},
		{"folded classes", pattern("~(?i)" + strings.Repeat(`\PL`, 80)), "too complex"},
		{"many labels", serviceWith("node-selector", strings.Repeat("a,", 30000)), "up to 50 labels"},
		{"many tags", serviceWith("floating-subnet-tags", strings.Repeat("a,", 30000)), "up to 50 tags"},
		{"many ranges", serviceWith(SourceRanges, strings.Repeat("::/0,", 13000)), "more than 1000 items"},
		{"unprintable", serviceWith(moorlinePrefix+"tags", strings.Repeat("\U000E0001", 16000)), "invalid item"},
		{"too many unknown", crowded(portPrefix+"%d.protocl", 7000), "7000 annotations are unknown"},
		{"many unknown", crowded(portPrefix+"%d.protocl", maxUnknown), " more"},
		{"many invalid", crowded(portPrefix+"%d.protocol", maxPorts), " more"},
		{"many misspelled", crowded(moorlinePrefix+"internal%d", 7000), " more"},
	}
}

func TestHostileServicesAreCheapAndGiveShortEvents(t *testing.T) {
	cfg := config.Default()
	for _, c := range hostileServices() {
		t.Run(c.name, func(t *testing.T) {
			memcap.Run(t, 16<<20, func() {
				s, unknown, err := Parse(c.service, cfg)
				texts := []string{fmt.Sprint(err), fmt.Sprint(s.RestrictionError), strings.Join(unknown, ". ")}
				for _, text := range texts {
					if len(text) > maxMessageBytes {
						t.Errorf("a message has %d bytes: %.200s", len(text), text)
					}
				}
				if !strings.Contains(fmt.Sprint(texts), c.want) {
					t.Errorf("got %q, want %q", texts, c.want)
				}
			})
		})
	}
}

func BenchmarkHostileServices(b *testing.B) {
	cfg := config.Default()
	for _, c := range hostileServices() {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _, _ = Parse(c.service, cfg)
			}
		})
	}
}
