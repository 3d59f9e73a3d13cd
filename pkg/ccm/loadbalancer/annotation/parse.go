package annotation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/suggest"
)

// Limits, all well above real use.
const (
	maxPorts        = 200
	maxSourceRanges = 1000
	maxValueBytes   = 64 << 10
	maxListItems    = 50
	maxTagBytes     = 200
	maxQuotedBytes  = 120

	portsField = "spec.ports"
)

// parser collects everything that is wrong with one Service.
type parser struct {
	settings *Settings
	service  *v1.Service
	cfg      *config.Config
	known    []string
	problems []string
}

// Parse lays the Service's annotations over the configuration. The error names every bad
// value; the settings are then those of the Service without them. Unknown is one sentence for
// each annotation that has our prefix and no meaning.
func Parse(service *v1.Service, cfg *config.Config) (settings Settings, unknown []string, err error) {
	settings = configured(cfg.LoadBalancer)
	p := parser{settings: &settings, service: service, cfg: cfg}
	for _, section := range settings.table(cfg) {
		for _, row := range section.rows {
			if row.fallback != "" && !strings.HasPrefix(row.fallback, "[") {
				row.kind.set(row.fallback)
			}
			// The spec's ranges win, so the annotation is then not even read.
			if row.key == SourceRanges && len(service.Spec.LoadBalancerSourceRanges) > 0 {
				p.known = append(p.known, row.key)
				continue
			}
			p.annotation(row.key, row.kind)
		}
	}
	p.combine()
	p.spec()
	p.ports()
	if len(p.problems) > 0 {
		err = errors.New(strings.Join(p.problems, "; "))
	}
	return settings, p.unknown(), err
}

// Paused reports whether the Service asks to be left alone. Whoever mistypes the value still
// meant to stop the controller.
func Paused(service *v1.Service) bool {
	text, given := service.Annotations[Pause]
	paused, ok := parseBool(strings.TrimSpace(text))
	return given && (paused || !ok)
}

// SelectorOf gives the Service's node selector alone. One that cannot be read selects all.
func SelectorOf(service *v1.Service, cfg *config.Config) Selector {
	text, given := service.Annotations[openstackPrefix+"node-selector"]
	if !given {
		text = cfg.LoadBalancer.NodeSelector
	}
	chosen, _ := parseSelector(ownership.Cut(text, maxValueBytes))
	return chosen
}

// IsFalse reports whether the text is one of the ways to write false.
func IsFalse(text string) bool {
	value, ok := parseBool(strings.TrimSpace(text))
	return ok && !value
}

func configured(lb config.LoadBalancer) Settings {
	return Settings{
		FlavorID: lb.FlavorID, Zone: lb.AvailabilityZone, Method: lb.Method,
		Monitor: Monitor{
			Enabled: lb.CreateMonitor, Delay: int(lb.MonitorDelay.Seconds()), Timeout: int(lb.MonitorTimeout.Seconds()),
			MaxRetries: lb.MonitorMaxRetries, MaxRetriesDown: lb.MonitorMaxRetriesDown,
		},
		everyPort: Stream{Certificate: lb.DefaultTLSContainerRef},
		given:     map[string]bool{}, failed: map[string]bool{},
	}
}

func (p *parser) annotation(key string, k kind) (given bool) {
	p.known = append(p.known, key)
	value, given := p.service.Annotations[key]
	if given {
		p.settings.given[key] = true
		p.read(key, value, k)
	}
	return given
}

func (p *parser) read(key, value string, k kind) {
	switch {
	case len(value) > maxValueBytes:
		p.fail(key, "the value has %d bytes and the limit is %d", len(value), maxValueBytes)
	case !k.set(strings.TrimSpace(value)):
		p.fail(key, "%q is not %s", ownership.Cut(value, maxQuotedBytes), k.accepts)
	}
}

func (p *parser) fail(key, format string, args ...any) {
	p.settings.failed[key] = true
	p.problems = append(p.problems, key+": "+fmt.Sprintf(format, args...))
}

// combine applies the rules that span several annotations or the configuration.
func (p *parser) combine() {
	s, lb := p.settings, p.cfg.LoadBalancer
	s.Internal = s.Internal || lb.Internal
	s.Class = p.cfg.LoadBalancerClasses[s.className]
	s.Monitor.Refused = s.Asks("enable-health-monitor") && !s.Monitor.Enabled
	// A mistyped wish to keep an address must not release it.
	s.KeepFloatingIP = s.KeepFloatingIP || s.failed[openstackPrefix+"keep-floatingip"]
	if !s.Asks("node-selector") && !selector(&s.NodeSelector).set(lb.NodeSelector) {
		p.fail(openstackPrefix+"node-selector", "the default from cloud.conf, %q, is not %s",
			lb.NodeSelector, selector(nil).accepts)
	}
	if s.forwardedFor && s.everyPort.Proxy != "" {
		p.fail(XForwardedFor, "cannot be used together with %s", ProxyProtocol)
	}
	if s.forwardedFor && !slices.Contains(s.everyPort.Headers, ForwardedFor) {
		s.everyPort.Headers = append(s.everyPort.Headers, ForwardedFor)
	}
}

func (p *parser) spec() {
	s, spec := p.settings, p.service.Spec
	if len(spec.LoadBalancerSourceRanges) > 0 {
		const field = "spec.loadBalancerSourceRanges"
		p.read(field, strings.Join(spec.LoadBalancerSourceRanges, ","), ranges(&s.SourceRanges))
		s.failed[SourceRanges] = s.failed[field]
	}
	p.read("spec.loadBalancerIP", spec.LoadBalancerIP,
		orUnset(parsed("an IP address", &s.LoadBalancerIP, parseAddress)))
	if !s.Internal && s.FloatingIP.IsValid() && s.LoadBalancerIP.Is4() && s.FloatingIP != s.LoadBalancerIP {
		p.fail(FloatingIP, "%s contradicts spec.loadBalancerIP, %s; keep one of them", s.FloatingIP, s.LoadBalancerIP)
	}
	if count := len(spec.Ports); count == 0 || count > maxPorts {
		p.fail(portsField, "there are %d ports, and a load balancer takes 1 to %d", count, maxPorts)
	}
}

func (p *parser) unknown() []string {
	var sentences []string
	for _, key := range slices.Sorted(maps.Keys(p.service.Annotations)) {
		if !looksLikeOurs(key) || slices.Contains(p.known, key) {
			continue
		}
		sentence := key + " is unknown and has no effect"
		if strings.HasPrefix(key, portPrefix) {
			sentence = key + " names no setting of a TCP port of this Service and has no effect"
		}
		if nearest := p.nearest(key); nearest != "" {
			sentence += "; did you mean " + nearest + "?"
		}
		sentences = append(sentences, sentence)
	}
	return sentences
}

func looksLikeOurs(key string) bool {
	return strings.HasPrefix(key, openstackPrefix) || strings.HasPrefix(key, moorlinePrefix) ||
		strings.HasPrefix(key, "service.beta.kubernetes.io/openstack")
}

// nearest compares only the part after the prefix, so that it finds the right name under the
// wrong prefix, and so that a long common prefix does not make all names look alike.
func (p *parser) nearest(key string) string {
	names := make([]string, len(p.known))
	for i, known := range p.known {
		_, names[i], _ = strings.Cut(known, "/")
	}
	_, name, _ := strings.Cut(key, "/")
	if i := slices.Index(names, suggest.Nearest(name, names)); i >= 0 {
		return p.known[i]
	}
	return ""
}
