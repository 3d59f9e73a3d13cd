package ccm

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/version"
)

const minDriftInterval = time.Second

// flags are our own flags, beside the framework's.
type flags struct {
	framework  *options.CloudControllerManagerOptions
	userAgents []string
	policy     service.Policy

	autoscalerAddress, autoscalerTLSDir string
}

func newFlags(framework *options.CloudControllerManagerOptions) *flags {
	f := &flags{framework: framework, policy: service.DefaultPolicy()}
	framework.ServiceController.ConcurrentServiceSyncs = int32(f.policy.Workers) //nolint:gosec // A small constant.
	return f
}

func (f *flags) sets() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	set, p := sets.FlagSet("OpenStack"), &f.policy
	set.StringArrayVar(&f.userAgents, "user-agent", nil,
		"Text to put in front of the User-Agent of OpenStack requests. May be repeated.")
	set.StringVar(&p.Class, "load-balancer-class", p.Class,
		"Also serve Services with this spec.loadBalancerClass.")
	set.BoolVar(&p.ClassOnly, "load-balancer-class-only", p.ClassOnly,
		"Leave Services with no spec.loadBalancerClass to another controller.")
	set.DurationVar(&p.DriftInterval, "drift-interval", p.DriftInterval,
		"Time between comparisons of the load balancers with the cloud. 0 turns drift repair off.")
	set.IntVar(&p.DeletionLimit, "drift-deletion-limit", p.DeletionLimit,
		"How many load balancers may have parts deleted or replaced in one drift interval when no change in the "+
			"cluster asked for it. 0 allows none.")
	set.BoolVar(&p.ObserveOnly, "observe-only", p.ObserveOnly,
		"Write nothing to the cloud. What would change in a load balancer becomes an Event; "+
			"routes and instance groups are off.")
	set.BoolVar(&p.AdoptRestored, "adopt-restored-load-balancers", p.AdoptRestored,
		"Let Services that were restored from a backup take over the load balancers that they point at. "+
			"The old cluster must be gone.")
	set.BoolVar(&p.TLSSecrets, "tls-secrets", p.TLSSecrets,
		"Read the Secrets that Services name in moorline.io/tls-secret, and upload them to Barbican.")
	set.StringVar(&f.autoscalerAddress, "autoscaler-address", "",
		"Serve the cluster autoscaler's externalgrpc protocol on this host:port, for instance groups.")
	set.StringVar(&f.autoscalerTLSDir, "autoscaler-tls-dir", "",
		"Folder with tls.crt and tls.key for --autoscaler-address, and ca.crt, which must have signed its clients.")
	return sets
}

// complete takes over what the framework's flags say, and reports every mistake at once.
func (f *flags) complete() error {
	shared, p := f.framework.KubeCloudShared, &f.policy
	p.ClusterName = shared.ClusterName
	p.Workers = int(f.framework.ServiceController.ConcurrentServiceSyncs)

	var problems []error
	require := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	require(shared.CloudProvider.Name == providerName, "--cloud-provider is %q: it must be %s",
		shared.CloudProvider.Name, providerName)
	require(shared.CloudProvider.CloudConfigFile != "",
		"--cloud-config is missing: give the path of a cloud.conf or clouds.yaml")
	require(p.Workers > 0, "--concurrent-service-syncs is %d: it must be at least 1", p.Workers)
	require(p.DriftInterval == 0 || p.DriftInterval >= minDriftInterval,
		"--drift-interval is %s: it must be 0 or at least %s", p.DriftInterval, minDriftInterval)
	require(p.DeletionLimit >= 0, "--drift-deletion-limit is %d: it must be 0 or more", p.DeletionLimit)
	require(!p.ClassOnly || p.Class != "", "--load-balancer-class-only needs --load-balancer-class")
	require(f.autoscalerAddress == "" || f.autoscalerTLSDir != "", "--autoscaler-address needs --autoscaler-tls-dir")
	require(f.autoscalerAddress == "" || f.runsInstanceGroups(),
		"--autoscaler-address needs instance-group in --controllers, and cannot go with --observe-only")
	return errors.Join(problems...)
}

func (f *flags) source() config.Source {
	return config.Source{
		Paths: []string{f.framework.KubeCloudShared.CloudProvider.CloudConfigFile}, Clouds: []string{""},
	}
}

func (f *flags) userAgent() string {
	return strings.TrimSpace(strings.Join(f.userAgents, " ") + " " + programName + "/" + version.String())
}
