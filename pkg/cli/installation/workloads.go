package installation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// Role is what a container does.
type Role string

// The roles, as messages name them.
const (
	ControllerManager Role = "controller manager"
	CSIController     Role = "CSI controller"
	CSINodePlugin     Role = "CSI node plugin"
)

// Workload is a Deployment or a DaemonSet that runs one of the programs.
type Workload struct {
	// Name starts with the kind.
	Name  string
	Roles []Role
	// Wanted and Ready count pods. They mean nothing unless Kubernetes has Observed the workload.
	Wanted, Ready int32
	Observed      bool

	program *program
	// scaledDown is for a Deployment with no replicas, and daemon for a DaemonSet.
	scaledDown, daemon bool
}

// Runs reports whether a workload has the role.
func (s *Installation) Runs(role Role) bool {
	return slices.ContainsFunc(s.Workloads, func(w Workload) bool { return slices.Contains(w.Roles, role) })
}

func findWorkloads(ctx context.Context, kube *Kube, namespace string) (found []Workload, err error) {
	deployments, deploymentsErr := kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	daemonSets, daemonSetsErr := kube.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err := cmp.Or(deploymentsErr, daemonSetsErr); err != nil {
		// Going on with default flags would give answers about another cluster name.
		return nil, fmt.Errorf("looking for the controller manager and the CSI driver: %w", err)
	}
	add := func(w Workload, pod v1.PodSpec) {
		for _, container := range pod.Containers {
			w.program = &program{container: container, volumes: pod.Volumes}
			if !w.program.runs(managerBinary) && !w.program.runs(driverBinary) {
				continue
			}
			if flagErr := w.program.parseFlags(); flagErr != nil {
				err = errors.Join(err, fmt.Errorf("the arguments of %s: %w", w.Name, flagErr))
			}
			w.Roles = w.program.roles(w.daemon)
			found = append(found, w)
		}
	}
	for _, d := range deployments.Items {
		wanted := ptr.Deref(d.Spec.Replicas, 1)
		add(Workload{
			Name: "Deployment " + d.Name, Wanted: wanted, Ready: d.Status.ReadyReplicas,
			Observed: d.Status.ObservedGeneration > 0, scaledDown: wanted == 0,
		}, d.Spec.Template.Spec)
	}
	for _, d := range daemonSets.Items {
		add(Workload{
			Name: "DaemonSet " + d.Name, Wanted: d.Status.DesiredNumberScheduled, Ready: d.Status.NumberReady,
			Observed: d.Status.ObservedGeneration > 0, daemon: true,
		}, d.Spec.Template.Spec)
	}
	return found, err
}

func (p *program) roles(daemon bool) (roles []Role) {
	if p.runs(managerBinary) {
		return []Role{ControllerManager}
	}
	if p.controllerService {
		roles = append(roles, CSIController)
	}
	if daemon {
		roles = append(roles, CSINodePlugin)
	}
	return roles
}

// programFor returns nil if no workload has the role. Among several that disagree it does not guess.
func programFor(role Role, workloads []Workload, options Options) (*program, error) {
	candidates := slices.DeleteFunc(slices.Clone(workloads), func(w Workload) bool {
		return !slices.Contains(w.Roles, role)
	})
	prefer := func(better func(Workload) bool) {
		if slices.ContainsFunc(candidates, better) {
			candidates = slices.DeleteFunc(candidates, func(w Workload) bool { return !better(w) })
		}
	}
	// An old node plugin offers the controller service too.
	prefer(func(w Workload) bool { return role != CSIController || !w.daemon })
	prefer(func(w Workload) bool { return !w.scaledDown && (!w.Observed || w.Wanted > 0) })
	if len(candidates) == 0 {
		return nil, nil //nolint:nilnil // Not being installed is no error.
	}
	var names []string
	facts := sets.New[string]()
	for _, w := range candidates {
		var fact string
		if options.ClusterName == "" {
			fact = w.program.policy.ClusterName + " " + w.program.volumeCluster
		}
		if options.Secret == "" && len(options.ConfigPaths) == 0 {
			fact += " " + (&podFiles{program: w.program}).origin()
		}
		names, facts = append(names, w.Name), facts.Insert(fact)
	}
	if facts.Len() > 1 {
		return nil, fmt.Errorf("%s each run a %s, with different settings: remove one, or give --cluster-name "+
			"and --cloud-secret", strings.Join(names, " and "), role)
	}
	return candidates[0].program, nil
}
