package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

func checkLogin(ctx context.Context, c check, cloud *openstack.Client) bool {
	identity, err := cloud.Identity(ctx)
	switch {
	case err == nil:
		c.ok("project %s (%s), region %s", identity.ProjectName, identity.ProjectID, cmp.Or(identity.Region, "not set"))
		checkExpiry(c, cloud)
	case openstack.KindOf(err) == openstack.Unavailable:
		c.add(Error, "The plugin logs in from this machine, so that must reach and trust [Global] auth-url.", "%v", err)
	default:
		c.add(Error, "Correct that in cloud.conf, or in the clouds.yaml that it names.", "%v", err)
	}
	return err == nil
}

// expiryNotice is how long before a credential's end doctor warns of it.
const expiryNotice = 30 * 24 * time.Hour

func checkExpiry(c check, cloud *openstack.Client) {
	switch expires, known := cloud.CredentialExpiry(); {
	case !known:
		c.skip("the credential's expiry", "Keystone tells it only for an application credential that may read itself")
	case expires.IsZero():
		c.ok("the credential does not expire")
	case time.Until(expires) < expiryNotice:
		c.add(Warning, "Put a new application credential in the Secret. The programs reload it.",
			"the credential expires on %s", expires.UTC().Format(time.RFC1123))
	default:
		c.ok("the credential lasts until %s", expires.UTC().Format(time.DateOnly))
	}
}

// need is a service that a program uses.
type need struct {
	service openstack.Service
	level   Level
	// without is what is lost when the catalog lacks it.
	without string
	// wanted is the version from which every feature works, and older what is lost before it.
	wanted openstack.Version
	older  string
}

func computeNeed() need {
	return need{
		service: openstack.Compute, level: Error, without: "Nodes cannot be initialised and volumes cannot be attached",
	}
}

func managerNeeds(cfg *config.Config, tlsSecrets bool) []need {
	needs := []need{computeNeed(), {service: openstack.Network, level: Error, without: "Nodes get no addresses"}}
	if cfg.LoadBalancer.Enabled {
		needs = append(needs, need{
			openstack.LoadBalancer, Error, "Services get no load balancer (set [LoadBalancer] enabled=false if " +
				"none is wanted)",
			openstack.Version{Major: 2, Minor: 12}, "listeners cannot enforce source ranges",
		})
	}
	if cfg.LoadBalancer.Enabled && cfg.LoadBalancer.DefaultTLSContainerRef != "" &&
		cfg.LoadBalancer.ContainerStore == "barbican" {
		needs = append(needs,
			need{service: openstack.KeyManager, level: Error, without: "default-tls-container-ref cannot be checked"})
	} else if cfg.LoadBalancer.Enabled && tlsSecrets {
		needs = append(needs,
			need{service: openstack.KeyManager, level: Error, without: "--tls-secrets can upload no certificate"})
	}
	return needs
}

func driverNeeds() []need {
	return []need{computeNeed(), {
		openstack.Volume, Warning, "claims get no volume",
		openstack.Version{Major: 3, Minor: 47},
		"backups cannot be restored, and before 3.42 attached volumes cannot grow",
	}}
}

// checkCatalog returns the services that are listed and answer.
func checkCatalog(ctx context.Context, c check, cloud *openstack.Client, needs []need) map[openstack.Service]bool {
	has := map[openstack.Service]bool{}
	for _, n := range needs {
		listed, err := cloud.Has(ctx, n.service)
		if c.failed("the catalog", err) {
			continue
		}
		if !listed {
			c.add(n.level, "Check [Global] region and os-endpoint-type against `openstack catalog list`.",
				"%s is not in the catalog, so %s", n.service, n.without)
			continue
		}
		// Neutron and Barbican have no versions that matter, and may hide the list of them.
		if n.service == openstack.Network || n.service == openstack.KeyManager {
			has[n.service] = true
			c.ok("%s", n.service)
			continue
		}
		versions, err := cloud.Versions(ctx, n.service)
		if c.failed("the version of "+string(n.service), err) {
			continue
		}
		has[n.service] = true
		switch {
		case versions.Assumed:
			c.add(Warning, "Ask the cloud's administrator to expose the service's root URL.",
				"%s's version is hidden, so %s is assumed", n.service, versions.Max)
		case versions.Max.AtLeast(n.wanted):
			c.ok("%s %s", n.service, versions.Max)
		default:
			c.add(Warning, "Do without that, or ask for a newer cloud.", "%s %s is older than %s, so %s",
				n.service, versions.Max, n.wanted, n.older)
		}
	}
	return has
}

func checkProvider(ctx context.Context, c check, cloud *openstack.Client, provider string) {
	offered, err := octavia.New(cloud).Providers(ctx)
	switch {
	case c.failed("Octavia's providers", err):
	case provider == "":
		c.ok("the cloud's default, one of %s", strings.Join(offered, ", "))
	case slices.Contains(offered, provider):
		c.ok("%s", provider)
	default:
		c.add(Error, "Set [LoadBalancer] lb-provider to one of: "+strings.Join(offered, ", ")+".",
			"Octavia has no provider %q", provider)
	}
}

// nearlyFull is the share of a quota, in percent, from which its use is a warning.
const nearlyFull = 90

func checkQuotas(ctx context.Context, c check, cloud *openstack.Client, has map[openstack.Service]bool, ahead demand) {
	for _, source := range []struct {
		service openstack.Service
		read    func(context.Context) ([]openstack.Usage, error)
	}{
		{openstack.Compute, nova.New(cloud).Quotas},
		{openstack.Network, neutron.New(cloud).Quotas},
		{openstack.LoadBalancer, octavia.New(cloud).Quotas},
		{openstack.Volume, cinder.New(cloud).Quotas},
	} {
		if !has[source.service] {
			continue
		}
		if usage, err := source.read(ctx); !c.failed("the quotas of "+string(source.service), err) {
			judgeQuotas(c, source.service, usage, ahead)
		}
	}
}

func judgeQuotas(c check, service openstack.Service, usage []openstack.Usage, ahead demand) {
	const fix = "Ask the cloud's operator for more, or free some: `kubectl openstack gc` lists what is left over."
	var roomy []string
	limited := false
	for _, u := range usage {
		if u.Limit < 0 {
			continue
		}
		limited = true
		switch text := fmt.Sprintf("%d of %d %s", u.Used, u.Limit, u.Resource); {
		case ahead[u.Resource] > 0 && u.Used+ahead[u.Resource] > u.Limit:
			c.add(Error, fix, "%s: %s used, and pending objects need %d more", service, text, ahead[u.Resource])
		case u.Used >= u.Limit:
			c.add(Warning, fix, "%s: %s used, so no more can be made", service, text)
		case 100*u.Used >= nearlyFull*u.Limit:
			c.add(Warning, fix, "%s: %s used", service, text)
		default:
			roomy = append(roomy, text)
		}
	}
	if len(roomy) > 0 {
		c.ok("%s: %s", service, strings.Join(roomy, ", "))
	} else if !limited {
		c.ok("%s: no limits", service)
	}
}
