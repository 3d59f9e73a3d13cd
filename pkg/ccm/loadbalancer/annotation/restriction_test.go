package annotation

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/config"
)

const kubernetesPrefix = "service.beta.kubernetes.io/"

func TestRestrictionsSurviveOtherInvalidValues(t *testing.T) {
	service := serviceWith(Internal, "true", SourceRanges, "10.1.0.0/24", "floating-network-id", "private",
		"timeout-client-data", "abc")
	service.Spec.Ports = nil
	s, _, err := Parse(service, config.Default())
	if err == nil || s.RestrictionError != nil || !s.Internal || fmt.Sprint(s.SourceRanges) != "[10.1.0.0/24]" ||
		!s.FloatingPlacementIsKnown() {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestInvalidOrMisspelledRestrictions(t *testing.T) {
	for _, pairs := range [][]string{
		{Internal, "ture"},
		{Internal, ""},
		{SourceRanges, "10.0.0.0/8,10.1.2.3"},
		{SourceRanges, strings.Repeat("10.0.0.0/8,", maxSourceRanges+1)},
		{kubernetesPrefix + "openstack-internal-loadbalancer", "true"},
		{kubernetesPrefix + "openstack-internal-loadbalancer", "true", Internal, "false"},
		{kubernetesPrefix + "opnestack-internal-load-balancer", "True"},
		{kubernetesPrefix + "openstack-load-balancer-internal", "true"},
		{kubernetesPrefix + "openstack-interal-lb", ""},
		{"service.kubernetes.io/openstack-internal-load-balancer", "true"},
		{"internal", "true"},
		{moorlinePrefix + "internal-lb", "true"},
		{kubernetesPrefix + "load-balancer-source-range", "10.0.0.0/8"},
		{"service.kubernetes.io/loadBalancerSourceRanges", "10.0.0.0/8", SourceRanges, "0.0.0.0/0"},
		{"allowed-cidrs", "10.0.0.0/8"},
		{portPrefix + "443.source-ranges", "nonsense"},
	} {
		s, unknown, err := Parse(serviceWith(pairs...), config.Default())
		if s.RestrictionError == nil || !strings.Contains(s.RestrictionError.Error(), pairs[0]) ||
			err == nil || len(unknown) > 0 {
			t.Errorf("%.80q: restriction error %v, error %v, warnings %q", pairs, s.RestrictionError, err, unknown)
		}
	}
	for _, given := range [][]string{{" "}, {"10.0.0.1"}, make([]string, maxSourceRanges+1)} {
		service := serviceWith()
		service.Spec.LoadBalancerSourceRanges = given
		if s, _, _ := Parse(service, config.Default()); s.RestrictionError == nil {
			t.Errorf("%d ranges in the spec, first %q, were accepted", len(given), given[0])
		}
	}
}

func TestAServiceThatAsksForNoMoreIsNotRefused(t *testing.T) {
	for _, pairs := range [][]string{
		{kubernetesPrefix + "openstack-internal-loadbalancer", "false"},
		{kubernetesPrefix + "openstack-internal-loadbalancer", "true", Internal, "yes"},
		{kubernetesPrefix + "load-balancer-source-range", "0.0.0.0/0, ::/0"},
		{kubernetesPrefix + "load-balancer-source-range", ""},
		{kubernetesPrefix + "load-balancer-source-range", "10.0.0.0/8", SourceRanges, "10.0.0.0/8"},
		{kubernetesPrefix + "azure-load-balancer-internal", "true"},
		{kubernetesPrefix + "aws-load-balancer-internal", "true"},
		{kubernetesPrefix + "aws-load-balancer-source-ranges", "10.0.0.0/8"},
		{"networking.gke.io/internal-load-balancer-allow-global-access", "true"},
		{"external-dns.alpha.kubernetes.io/internal-hostname", "db.example.com"},
		{"health-monitor-interval", "5"},
		{"external", "true"},
		{portPrefix + "internal.protocol", "HTTP"},
		{"floating-network", "private", Internal, "true"},
	} {
		if s, _, err := Parse(serviceWith(pairs...), config.Default()); err != nil || s.RestrictionError != nil {
			t.Errorf("%q: %v", pairs, err)
		}
	}
	cfg := config.Default()
	cfg.LoadBalancer.Internal = true
	if s, _, err := Parse(serviceWith(Internal, "ture"), cfg); err == nil || s.RestrictionError != nil || !s.Internal {
		t.Errorf("with internal-lb: restriction error %v, error %v", s.RestrictionError, err)
	}
}

// The floating network may be a private one, so a new Service must not get the default. But it may as well be a
// public one, so this is no proof that the Service asks for a restriction.
func TestAMisspelledFloatingPlacementIsAnOrdinaryError(t *testing.T) {
	for key, meant := range map[string]string{
		"floating-network": floatingNetworkID, "floating-subnet-ids": floatingSubnetID,
		"floating-subnet-tag": floatingSubnetTags, moorlinePrefix + "class": class,
	} {
		s, _, err := Parse(serviceWith(key, "private"), config.Default())
		if !strings.Contains(fmt.Sprint(err), meant+",") || s.RestrictionError != nil || s.FloatingPlacementIsKnown() {
			t.Errorf("%s: restriction error %v, error %v", key, s.RestrictionError, err)
		}
	}
}

func TestShareWithAdmitsOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct {
		text          string
		admits, valid bool
	}{
		{"team-b, Team-A", true, true}, {"*", true, true}, {"", false, true}, {"team-ab", false, true},
		{"team-*", false, false}, {"team-a,team_b", false, false},
	} {
		s, _, err := Parse(serviceWith(ShareWith, c.text), config.Default())
		if s.SharesWith("team-a") != c.admits || (err == nil) != c.valid || s.RestrictionError != nil {
			t.Errorf("%q: admits %t, error %v", c.text, s.SharesWith("team-a"), err)
		}
	}
}
