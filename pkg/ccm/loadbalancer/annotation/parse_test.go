package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/setting"
)

const someRef = "https://barbican.invalid/v1/secrets/1"

// serviceWith has the port 443, named https. A bare key gets the prefix loadbalancer.openstack.org.
func serviceWith(pairs ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}},
		Spec:       v1.ServiceSpec{Ports: []v1.ServicePort{{Name: "https", Protocol: v1.ProtocolTCP, Port: 443}}},
	}
	for i := 0; i < len(pairs); i += 2 {
		key := pairs[i]
		if !strings.Contains(key, "/") {
			key = openstackPrefix + key
		}
		service.Annotations[key] = pairs[i+1]
	}
	return service
}

func TestEveryAnnotationOfThePreviousControllerIsKnown(t *testing.T) {
	names := strings.Fields(Internal + ` load-balancer-id load-balancer-address class subnet-id network-id port-id
		member-subnet-id floating-network-id floating-subnet-id floating-subnet floating-subnet-tags keep-floatingip
		hostname flavor-id availability-zone node-selector lb-method connection-limit timeout-client-data
		timeout-member-connect timeout-member-data timeout-tcp-inspect x-forwarded-for proxy-protocol
		default-tls-container-ref enable-health-monitor health-monitor-delay health-monitor-timeout
		health-monitor-max-retries health-monitor-max-retries-down`)
	for _, name := range names {
		if _, unknown, _ := Parse(serviceWith(name, ""), config.Default()); len(unknown) > 0 {
			t.Error(unknown)
		}
	}
}

func TestAnEmptyValueOverridesOrIsUnset(t *testing.T) {
	cfg := config.Default()
	lb := &cfg.LoadBalancer
	lb.FlavorID, lb.AvailabilityZone, lb.NodeSelector, lb.DefaultTLSContainerRef, lb.Method, lb.Internal = "f", "z",
		"a=b", someRef, "SOURCE_IP", true
	describe := func(service *v1.Service) string {
		s, _, err := Parse(service, cfg)
		return fmt.Sprintf("%s,%s,%s,%s,%s,%t,%v", s.FlavorID, s.Zone, s.NodeSelector, s.Streams[443].Protocol,
			s.Method, s.Internal, err)
	}
	if got, want := describe(serviceWith()), "f,z,a=b,TERMINATED_HTTPS,SOURCE_IP,true,<nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	emptied := serviceWith("flavor-id", "", "availability-zone", "", "node-selector", "", "default-tls-container-ref",
		"", "lb-method", "", "class", "", Internal, "false")
	if got, want := describe(emptied), ",,,TCP,SOURCE_IP,true,<nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadValuesNameKeyValueAndForms(t *testing.T) {
	const port = portPrefix + "https."
	for want, pairs := range map[string][]string{
		`internal-load-balancer: "ture" is not true or false`: {Internal, "ture"},
		`"-2" is not a whole number from -1`:                  {"connection-limit", "-2"},
		`"1500ms" is not seconds`:                             {"health-monitor-delay", "1500ms"},
		`"," has no items`:                                    {SourceRanges, ","},
		`"../x" is not an OpenStack ID`:                       {"subnet-id", "../x"},
		`"192.0.2.1" is not a DNS name`:                       {"hostname", "192.0.2.1"},
		`"~(" is not a glob`:                                  {"floating-subnet", "~("},
		`"a in (b)" is not up to 50 labels`:                   {"node-selector", "a in (b)"},
		`"cert" is not a Barbican URL`:                        {"default-tls-container-ref", "cert"},
		`"kube_service_x" has the invalid item`:               {moorlinePrefix + "tags", "kube_service_x"},
		"has 70000 bytes":                                     {"node-selector", strings.Repeat("a", 70000)},
		"cannot be used together":                             {XForwardedFor, "true", ProxyProtocol, "v1"},
		"TERMINATED_HTTPS needs tls-container-ref":            {port + "protocol", "TERMINATED_HTTPS"},
		"a certificate needs the protocol": {
			port + "protocol", "TCP", port + "tls-container-ref", someRef,
		},
		"sni-container-refs needs a default certificate": {moorlinePrefix + "sni-container-refs", someRef},
		"headers need the protocol": {
			port + "protocol", "HTTPS", port + "insert-headers", ForwardedFor,
		},
		"X-SSL headers need a certificate": {moorlinePrefix + "insert-headers", "x-ssl-issuer"},
	} {
		if _, _, err := Parse(serviceWith(pairs...), config.Default()); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheSpecWinsAndIsLimited(t *testing.T) {
	service := serviceWith(SourceRanges, "nonsense")
	service.Spec.LoadBalancerSourceRanges = []string{"10.1.2.3/8"}
	if s, _, err := Parse(service, config.Default()); err != nil || fmt.Sprint(s.SourceRanges) != "[10.0.0.0/8]" {
		t.Errorf("got %v, %v", s.SourceRanges, err)
	}
	service.Spec.Ports = make([]v1.ServicePort, maxPorts+1)
	if s, _, err := Parse(service, config.Default()); err == nil || s.MembersAreKnown() {
		t.Errorf("%d ports gave %v", maxPorts+1, err)
	}
}

func TestSafeguardsAreOnUnlessFalse(t *testing.T) {
	for _, c := range []struct {
		text      string
		on, valid bool
	}{
		{"", true, true}, {" True", true, true}, {"No", false, true}, {"ture", true, false},
		{strings.Repeat("x", maxValueBytes+1), true, false},
	} {
		service := serviceWith(Pause, c.text, KeepFloatingIP, c.text)
		s, _, err := Parse(service, config.Default())
		if s.KeepFloatingIP != c.on || Paused(service) != c.on || (err == nil) != c.valid {
			t.Errorf("%.20q: keep is %t, paused is %t, error %v", c.text, s.KeepFloatingIP, Paused(service), err)
		}
	}
	s, unknown, err := Parse(serviceWith("keep-floating-ip", "true"), config.Default())
	if !s.KeepFloatingIP || err != nil || !strings.Contains(fmt.Sprint(unknown), "is taken as "+KeepFloatingIP) {
		t.Errorf("a misspelled key gives keep %t, %q, %v", s.KeepFloatingIP, unknown, err)
	}
	if s, _, _ := Parse(serviceWith(), config.Default()); s.KeepFloatingIP || Paused(serviceWith()) {
		t.Error("a safeguard is on with no annotation")
	}
}

func TestRollbackSpellings(t *testing.T) {
	for text, want := range map[string][]string{
		"True": {KeepFloatingIP, Internal}, " true": {KeepFloatingIP, Internal}, "": {KeepFloatingIP},
		"true": nil, "False": nil, "ture": nil,
	} {
		got := RollbackSpellings(serviceWith(Internal, text, KeepFloatingIP, text))
		if !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestUnknownNamesGetTheNearest(t *testing.T) {
	for key, want := range map[string]string{
		moorlinePrefix + "proxy-protocol":             ProxyProtocol,
		"service.beta.kubernetes.io/openstack-colour": "unknown",
		"loadbalancer.openstak.org/hostname":          openstackPrefix + "hostname",
		portPrefix + "442.protocol":                   portPrefix + "443.protocol",
	} {
		if _, unknown, _ := Parse(serviceWith(key, "true"), config.Default()); len(unknown) != 1 ||
			!strings.Contains(unknown[0], want) {
			t.Errorf("%s: got %q, want %s", key, unknown, want)
		}
	}
}

func TestSelector(t *testing.T) {
	labels := map[string]string{"role": "edge", "gpu": ""}
	for text, want := range map[string]bool{
		"": true, " role=edge , gpu ": true, "role=": true, "role=core": false, "role=edge,ssd": false,
	} {
		if selector, ok := parseSelector(text); !ok || selector.Matches(labels) != want {
			t.Errorf("%q: readable %t, want match %t", text, ok, want)
		}
	}
}

func TestSubnetFilter(t *testing.T) {
	subnets := map[string][]string{"": nil, "ext.1": {"a"}, "ext-2": {"a", "b"}, "next-3": {"c"}}
	for _, row := range []struct{ pattern, tags, want string }{
		{"ext*", "", "[ext-2 ext.1]"}, {"ext.?", "", "[ext.1]"}, {"*-[!2]", "", "[next-3]"},
		{"{ext,next}-[0-9]", "", "[ext-2 next-3]"},
		{"~(?i)EXT.1|x", "", "[ext.1]"}, {"!~e.*", "", "[ next-3]"}, {`ext\*`, "", "[]"},
		{"", "b c", "[ext-2 next-3]"}, {"", "&a,b", "[ext-2]"}, {"", "!a,b", "[ next-3]"},
		{"", "!&a,b", "[ ext.1 next-3]"},
	} {
		filter, err := ParseSubnetFilter(row.pattern, row.tags)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for name, tags := range subnets {
			if filter.Matches(name, tags) {
				got = append(got, name)
			}
		}
		if slices.Sort(got); fmt.Sprint(got) != row.want {
			t.Errorf("%+v matches %v", row, got)
		}
	}
}

// FuzzParse gives one value to one annotation. A refusal must name it or its port, and stay short.
func FuzzParse(f *testing.F) {
	var keys []string
	for _, section := range new(Settings).sections(config.Default()) {
		keys = append(keys, section.table.Keys()...)
	}
	for _, row := range new(Stream).portTable(config.Default()) {
		keys = append(keys, portPrefix+"443."+row.Key)
	}
	for i := range keys {
		f.Add(uint8(i), []string{"true", "10.0.0.0/8, ::/0", "5s", "!~a|b", someRef}[i%5])
	}
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		key := keys[int(index)%len(keys)]
		s, unknown, err := Parse(serviceWith(key, value), config.Default())
		switch {
		case len(unknown) > 0:
			t.Error(unknown)
		case err != nil && (len(err.Error()) > maxMessageBytes ||
			!strings.Contains(err.Error(), key) && !strings.Contains(err.Error(), "port 443")):
			t.Errorf("%s=%q: %v", key, value, err)
		case s.RestrictionError == nil && key == SourceRanges && strings.TrimSpace(value) != "" &&
			len(s.SourceRanges) == 0:
			t.Errorf("%q opens the Service to everyone", value)
		}
	})
}

func FuzzPattern(f *testing.F) {
	f.Add("{a,b}*[!c]?", "abd1")
	f.Add("~a)|(b", "ax")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		matches, err := parsePattern(pattern)
		if err != nil || pattern == "" || pattern[0] == '!' {
			return
		}
		if negated, err := parsePattern("!" + pattern); err == nil && negated(name) == matches(name) {
			t.Errorf("%q and its negation agree on %q", pattern, name)
		}
		if plain := !strings.ContainsAny(pattern, "~*?[{\\\uFFFD"); plain && matches(name) != (name == pattern) {
			t.Errorf("the plain text %q against %q gives %t", pattern, name, matches(name))
		}
	})
}

func FuzzSelector(f *testing.F) {
	f.Add("a=b, c")
	f.Fuzz(func(t *testing.T, text string) {
		selector, ok := parseSelector(text)
		if ok && selector.Matches(nil) != (len(setting.Split(text)) == 0) {
			t.Errorf("%q against no labels gives %t", text, selector.Matches(nil))
		}
	})
}
