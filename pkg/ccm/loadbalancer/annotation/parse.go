package annotation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

// Limits, all well above real use. Anyone who can create a Service chooses this input.
const (
	maxPorts        = 200
	maxSourceRanges = 1000
	maxValueBytes   = 64 << 10
	maxListItems    = 50
	maxTagBytes     = 200
	maxUnknown      = 100
	// maxMessageBytes bounds each text that becomes an Event.
	maxMessageBytes = 2000
)

const (
	portsField        = "spec.ports"
	sourceRangesField = "spec.loadBalancerSourceRanges"
)

// parser collects everything that is wrong with one Service.
type parser struct {
	settings *Settings
	service  *v1.Service
	cfg      *config.Config
	// known holds every key that has a meaning on this Service.
	known map[string]bool
	// restrictionProblems leave it unclear who may connect. problems are all the others.
	restrictionProblems, problems []string
}

// Parse applies the Service's annotations on top of the configuration.
//
// The error names the invalid values. Every valid one is in settings even then, so a restriction can be
// enforced despite a typo elsewhere. settings.RestrictionError tells whether a restriction itself is invalid.
// unknown holds warnings about annotations that have our prefix and no meaning.
func Parse(service *v1.Service, cfg *config.Config) (settings Settings, unknown []string, err error) {
	settings = configured(cfg.LoadBalancer)
	p := parser{settings: &settings, service: service, cfg: cfg, known: map[string]bool{}}
	settings.namespace = service.Namespace
	for _, section := range settings.sections(cfg) {
		section.table.SetDefaults()
		for _, s := range section.table {
			if s.Key == SourceRanges && len(service.Spec.LoadBalancerSourceRanges) > 0 {
				p.known[s.Key] = true
				p.specSourceRanges()
				continue
			}
			p.annotation(s.Key, s.Value)
		}
	}
	p.combine()
	p.spec()
	p.ports()
	unknown = p.unknownKeys()
	settings.RestrictionError = joinProblems(p.restrictionProblems)
	return settings, unknown, joinProblems(slices.Concat(p.restrictionProblems, p.problems))
}

// UsesOtherObjects reports, more cheaply than Parse, whether the settings may name pods or Secrets.
func UsesOtherObjects(service *v1.Service) bool {
	for key := range service.Annotations {
		if key == Members || strings.HasSuffix(key, tlsSecret) {
			return true
		}
	}
	return false
}

// Live reports whether the Service still has a claim to what it uses. A pause holds back its deletion too.
func Live(service *v1.Service) bool { return service.DeletionTimestamp == nil || Paused(service) }

// Paused reports whether the Service asks to be left alone. Any value but false does.
func Paused(service *v1.Service) bool {
	text, given := service.Annotations[Pause]
	return given && !setting.IsFalse(text)
}

// RollbackSpellings returns the annotations to write back as "true". cloud-provider-openstack reads any other
// spelling as false, so going back to it would expose the Service or release its address.
func RollbackSpellings(service *v1.Service) map[string]string {
	rewritten := map[string]string{}
	for _, key := range []string{Internal, KeepFloatingIP} {
		text, given := service.Annotations[key]
		on, _ := setting.ParseBool(text)
		emptyKeep := key == KeepFloatingIP && strings.TrimSpace(text) == ""
		if given && text != "true" && (on || emptyKeep) {
			rewritten[key] = "true"
		}
	}
	return rewritten
}

func configured(lb config.LoadBalancer) Settings {
	return Settings{
		Provider: lb.Provider, FlavorID: lb.FlavorID, Zone: lb.AvailabilityZone, Method: lb.Method,
		DrainTimeout: lb.DrainTimeout,
		Monitor: Monitor{
			Enabled: lb.CreateMonitor, Delay: int(lb.MonitorDelay.Seconds()), Timeout: int(lb.MonitorTimeout.Seconds()),
			MaxRetries: lb.MonitorMaxRetries, MaxRetriesDown: lb.MonitorMaxRetriesDown,
		},
		everyPort: Stream{Certificate: lb.DefaultTLSContainerRef},
		given:     map[string]bool{}, failed: map[string]bool{},
	}
}

// annotation reads one annotation, and reports whether the Service has it.
func (p *parser) annotation(key string, value setting.Value) bool {
	p.known[key] = true
	text, given := p.service.Annotations[key]
	if !given {
		return false
	}
	p.settings.given[key] = true
	if err := value.MaxBytes(maxValueBytes).Set(strings.TrimSpace(text)); err != nil {
		p.fail(key, "%v", err)
	}
	return true
}

func (p *parser) fail(key, format string, args ...any) {
	p.failAs(key, key+": "+fmt.Sprintf(format, args...))
}

// failAs records that the value of the setting key is unknown, and why.
func (p *parser) failAs(key, problem string) {
	p.settings.failed[key] = true
	// With internal-lb the Service is internal whatever its annotation says.
	if key == SourceRanges || key == Internal && !p.cfg.LoadBalancer.Internal {
		p.restrictionProblems = append(p.restrictionProblems, problem)
	} else {
		p.problems = append(p.problems, problem)
	}
}

// combine applies the rules that involve several annotations or the configuration.
func (p *parser) combine() {
	s, lb := p.settings, p.cfg.LoadBalancer
	s.Internal = s.Internal || lb.Internal
	s.Class = p.cfg.LoadBalancerClasses[s.className]
	s.Monitor.Refused = s.Asks("enable-health-monitor") && !s.Monitor.Enabled
	// An oversized value never reaches its parser, and must not release the address either.
	s.KeepFloatingIP = s.KeepFloatingIP || s.failed[KeepFloatingIP]
	if !s.given[nodeSelector] {
		if err := selector(&s.NodeSelector).Set(lb.NodeSelector); err != nil {
			p.failAs(nodeSelector, "node-selector in cloud.conf: "+err.Error())
		}
	}
	if s.given[TLSSecret] {
		if problem := s.everyPort.useSecrets(s.given[defaultCertificate]); problem != "" {
			p.fail(TLSSecret, "%s", problem)
		}
	}
	if s.forwardedFor && s.everyPort.Proxy != "" {
		p.fail(XForwardedFor, "cannot be used together with %s", ProxyProtocol)
	}
	if s.forwardedFor && !slices.Contains(s.everyPort.Headers, ForwardedFor) {
		s.everyPort.Headers = append(s.everyPort.Headers, ForwardedFor)
	}
}

func (p *parser) specSourceRanges() {
	given := p.service.Spec.LoadBalancerSourceRanges
	var err error
	if len(given) > maxSourceRanges {
		err = fmt.Errorf("there are %d ranges, and the limit is %d", len(given), maxSourceRanges)
	} else {
		// The last comma makes a blank entry an error. Alone, it would read as no restriction.
		err = ranges(&p.settings.SourceRanges).Set(strings.Join(given, ",") + ",")
	}
	if err != nil {
		p.failAs(SourceRanges, sourceRangesField+": "+err.Error())
	}
}

func (p *parser) spec() {
	s, spec := p.settings, p.service.Spec
	address := setting.Parsed("an IP address", &s.LoadBalancerIP, parseAddress).OrUnset()
	if err := address.Set(strings.TrimSpace(spec.LoadBalancerIP)); err != nil {
		p.fail("spec.loadBalancerIP", "%v", err)
	}
	if !s.Internal && s.FloatingIP.IsValid() && s.LoadBalancerIP.Is4() && s.FloatingIP != s.LoadBalancerIP {
		p.fail(FloatingIP, "%s contradicts spec.loadBalancerIP, %s; keep one of them", s.FloatingIP, s.LoadBalancerIP)
	}
	if count := len(spec.Ports); count == 0 || count > maxPorts {
		p.fail(portsField, "there are %d ports, and a load balancer takes 1 to %d", count, maxPorts)
	}
}

func joinProblems(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(fitMessage(problems, func(problem string) string { return problem }), "; "))
}

// fitMessage describes as many items as fit in one Event, and then says how many are left.
func fitMessage(items []string, describe func(item string) string) []string {
	const reserved = len("; and 1000000 more")
	var texts []string
	room := maxMessageBytes - reserved
	for i, item := range items {
		text := describe(item)
		if i > 0 && len(text) > room {
			return append(texts, fmt.Sprintf("and %d more", len(items)-i))
		}
		text = ownership.Cut(text, room)
		texts, room = append(texts, text), room-len(text)-len("; ")
	}
	return texts
}
