package installation

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
)

const (
	managerBinary = "openstack-cloud-controller-manager"
	driverBinary  = "cinder-csi-plugin"
	configFolder  = "/etc/config"
)

// program is a container that runs one of our binaries, or one of cloud-provider-openstack.
type program struct {
	container v1.Container
	volumes   []v1.Volume
	flags
}

// flags are those of either program that the plugin needs.
type flags struct {
	policy service.Policy
	// configPaths and cloudNames are as given, and may hold commas.
	configPaths, cloudNames []string
	podRanges               []string
	volumeCluster           string
	controllerService       bool
	election                election
}

// programWithSecret is a pod that mounts the Secret in the usual place, with the environment
// and other mounts of installed, which may be nil.
func programWithSecret(name string, installed *program) *program {
	p := &program{}
	if installed != nil {
		p.container, p.volumes = *installed.container.DeepCopy(), slices.Clone(installed.volumes)
	}
	const volume = "--cloud-secret"
	p.configPaths = []string{configFolder + "/cloud.conf"}
	p.container.VolumeMounts = append(p.container.VolumeMounts, v1.VolumeMount{Name: volume, MountPath: configFolder})
	p.volumes = append(p.volumes,
		v1.Volume{Name: volume, VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: name}}})
	return p
}

func (p *program) runs(binary string) bool {
	words := slices.Concat(p.container.Command, p.container.Args)
	return p.container.Name == binary || len(words) > 0 && path.Base(words[0]) == binary
}

func (p *program) getenv(name string) string {
	for _, variable := range slices.Backward(p.container.Env) {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}

var variableReference = regexp.MustCompile(`\$\(\w+\)`)

// parseFlags skips the flags that the plugin does not need.
func (p *program) parseFlags() error {
	set := pflag.NewFlagSet(p.container.Name, pflag.ContinueOnError)
	set.ParseErrorsAllowlist.UnknownFlags = true
	p.policy = service.DefaultPolicy()
	set.StringVar(&p.policy.ClusterName, "cluster-name", p.policy.ClusterName, "")
	set.StringVar(&p.policy.Class, "load-balancer-class", "", "")
	set.BoolVar(&p.policy.ClassOnly, "load-balancer-class-only", false, "")
	set.BoolVar(&p.policy.AdoptRestored, "adopt-restored-load-balancers", false, "")
	set.BoolVar(&p.policy.ObserveOnly, "observe-only", false, "")
	set.BoolVar(&p.policy.TLSSecrets, "tls-secrets", false, "")
	p.election = defaultElection()
	set.BoolVar(&p.election.on, "leader-elect", p.election.on, "")
	set.StringVar(&p.election.namespace, "leader-elect-resource-namespace", p.election.namespace, "")
	set.StringVar(&p.election.name, "leader-elect-resource-name", p.election.name, "")
	set.StringArrayVar(&p.configPaths, "cloud-config", nil, "")
	set.StringArrayVar(&p.cloudNames, "cloud-name", nil, "")
	set.StringSliceVar(&p.podRanges, "cluster-cidr", nil, "")
	set.StringVar(&p.volumeCluster, "cluster", "", "")
	set.BoolVar(&p.controllerService, "provide-controller-service", true, "")

	words := slices.Concat(p.container.Command, p.container.Args)
	for i, word := range words {
		words[i] = variableReference.ReplaceAllStringFunc(word, func(reference string) string {
			return p.getenv(strings.Trim(reference, "$()"))
		})
	}
	return set.Parse(words)
}

// splitAtCommas gives one empty item for a flag that is absent.
func splitAtCommas(values []string) []string { return strings.Split(strings.Join(values, ","), ",") }

// configPath is the first of the program's configuration files.
func (p *program) configPath() string { return splitAtCommas(p.configPaths)[0] }

func (p *program) source(files *podFiles) config.Source {
	return config.Source{
		Paths: splitAtCommas(p.configPaths), Clouds: splitAtCommas(p.cloudNames), Open: files.open, Getenv: p.getenv,
	}
}
