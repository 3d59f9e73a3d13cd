package installation

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/config"
)

const (
	managerBinary = "openstack-cloud-controller-manager"
	driverBinary  = "cinder-csi-plugin"
	configFolder  = "/etc/config"
)

// program is a container that runs one of our binaries, or one of cloud-provider-openstack.
// A nil one has no flags.
type program struct {
	container v1.Container
	volumes   []v1.Volume
}

// findPrograms returns the controller manager and the CSI controller, where they are installed.
func findPrograms(ctx context.Context, kube *Kube, namespace string) (manager, driver *program, err error) {
	pods, err := podSpecs(ctx, kube, namespace)
	if err != nil {
		// Going on with default flags would give answers about another cluster name.
		return nil, nil, fmt.Errorf("looking for the controller manager and the CSI driver: %w", err)
	}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			p := &program{container, pod.Volumes}
			switch {
			case manager == nil && p.runs(managerBinary):
				manager = p
			case driver == nil && p.runs(driverBinary) && p.flag("provide-controller-service") != "false":
				driver = p
			}
		}
	}
	return manager, driver, nil
}

// podSpecs puts Deployments first: an old node plugin offers the controller service too.
func podSpecs(ctx context.Context, kube *Kube, namespace string) ([]v1.PodSpec, error) {
	deployments, err := kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	daemonSets, err := kube.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var specs []v1.PodSpec
	for _, deployment := range deployments.Items {
		specs = append(specs, deployment.Spec.Template.Spec)
	}
	for _, daemonSet := range daemonSets.Items {
		specs = append(specs, daemonSet.Spec.Template.Spec)
	}
	return specs, nil
}

// programWithSecret is a pod that mounts the Secret in the usual place, with the environment
// and other mounts of installed, which may be nil.
func programWithSecret(name string, installed *program) *program {
	p := &program{}
	if installed != nil {
		p.container, p.volumes = *installed.container.DeepCopy(), slices.Clone(installed.volumes)
	}
	const volume = "--cloud-secret"
	p.container.Command, p.container.Args = nil, []string{"--cloud-config=" + configFolder + "/cloud.conf"}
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

// flags returns each value of a flag. One with no value gives "true".
func (p *program) flags(name string) []string {
	if p == nil {
		return nil
	}
	var values []string
	words := slices.Concat(p.container.Command, p.container.Args)
	for i, word := range words {
		flag, value, hasValue := strings.Cut(word, "=")
		switch {
		case flag != "--"+name:
			continue
		case hasValue:
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
			value = words[i+1]
		default:
			value = "true"
		}
		values = append(values, variableReference.ReplaceAllStringFunc(value, func(reference string) string {
			return p.getenv(strings.Trim(reference, "$()"))
		}))
	}
	return values
}

func (p *program) flag(name string) string {
	if values := p.flags(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (p *program) isOn(name string) bool {
	on, _ := strconv.ParseBool(p.flag(name))
	return on
}

// list is for a flag that may be repeated or hold commas. An absent one gives one empty item.
func (p *program) list(name string) []string {
	return strings.Split(strings.Join(p.flags(name), ","), ",")
}

func (p *program) source(files *podFiles) config.Source {
	return config.Source{
		Paths: p.list("cloud-config"), Clouds: p.list("cloud-name"), Open: files.open, Getenv: p.getenv,
	}
}
