// Package installation finds a Moorline installation: its cluster, its settings and its cloud.
package installation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/version"
)

// DefaultSecret is the Secret that the charts and manifests use.
const DefaultSecret = "cloud-config"

// Kube holds the clients of a cluster.
type Kube struct {
	kubernetes.Interface
	Dynamic dynamic.Interface
}

// Options say where to look. With none set, everything comes from the installed workloads.
type Options struct {
	// Namespace is where the controller manager and the CSI driver are installed.
	Namespace string
	// ConfigPaths are local files, and Secret a Secret in Namespace, to use in place of the
	// installed configuration.
	ConfigPaths []string
	Secret      string
	// PodFiles gives a local file for each path in a pod that no Secret or ConfigMap holds.
	PodFiles    map[string]string
	ClusterName string

	// Transport replaces the network on the way to the cloud.
	Transport http.RoundTripper
	// Progress, if set, is told what is about to be read.
	Progress func(what string)
}

// Installation is what the plugin knows about the installed programs.
type Installation struct {
	// Kube is nil when no cluster is asked.
	Kube    *Kube
	Cluster ownership.Cluster
	Policy  service.Policy
	// VolumeCluster is the CSI driver's --cluster. It is a guess if neither the driver nor the user says it.
	VolumeCluster        string
	VolumeClusterGuessed bool
	// Workloads are those in Namespace.
	Workloads []Workload
	Namespace string
	// Progress is to be told what is about to be read, when that may take a while.
	Progress func(what string)

	// Manager and Driver are the same value where both programs share their configuration.
	Manager, Driver *Settings

	managerFound bool
	election     election
	podRanges    []netip.Prefix
}

// Settings is one program's configuration.
type Settings struct {
	// Origin says where it was read.
	Origin   string
	Warnings []config.Problem
	// Err is why it cannot be used. Config and Clouds are then nil.
	Err    error
	Config *config.Config
	// Clouds are in order of name.
	Clouds []*openstack.Client
}

// Cloud returns the cloud of the Nodes and load balancers.
func (s *Installation) Cloud() *openstack.Client { return s.Manager.Clouds[0] }

// Find makes no request to the cloud. A configuration that is unusable is no error here, so
// that it can be diagnosed: see Settings.Err.
func Find(ctx context.Context, kube *Kube, options Options) (*Installation, error) {
	s := &Installation{Kube: kube, Policy: service.DefaultPolicy(), election: defaultElection()}
	if s.Namespace, s.Progress = options.Namespace, options.Progress; s.Progress == nil {
		s.Progress = func(string) {}
	}
	var manager, driver *program
	if kube != nil {
		own, err := kube.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading the cluster's ID: %w", err)
		}
		s.Cluster.ID = string(own.UID)
		if s.Workloads, err = findWorkloads(ctx, kube, options.Namespace); err != nil {
			return nil, err
		}
		if manager, err = programFor(ControllerManager, s.Workloads, options); err != nil {
			return nil, err
		}
		if driver, err = programFor(CSIController, s.Workloads, options); err != nil {
			return nil, err
		}
	} else if len(options.ConfigPaths) == 0 {
		return nil, errors.New("with no cluster to read the configuration from, give --cloud-config")
	}
	if manager != nil {
		s.Policy, s.election, s.managerFound = manager.policy, manager.election, true
		for _, text := range manager.podRanges {
			if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
				s.podRanges = append(s.podRanges, prefix.Masked())
			}
		}
	}
	s.Policy.ClusterName = cmp.Or(options.ClusterName, s.Policy.ClusterName)
	s.Cluster.Name = s.Policy.ClusterName
	s.VolumeCluster = cmp.Or(options.ClusterName, s.Cluster.Name)
	if driver != nil && options.ClusterName == "" {
		s.VolumeCluster = driver.volumeCluster
	}
	s.VolumeClusterGuessed = driver == nil && options.ClusterName == ""
	s.loadSettings(ctx, options, manager, driver)
	return s, nil
}

func (s *Installation) loadSettings(ctx context.Context, options Options, manager, driver *program) {
	if len(options.ConfigPaths) > 0 {
		source := config.Source{Paths: options.ConfigPaths, Clouds: []string{""}, Getenv: os.Getenv}
		s.Manager = load(options.ConfigPaths[0], source, options)
		s.Driver = s.Manager
		return
	}
	first := cmp.Or(manager, driver)
	if options.Secret != "" || first == nil {
		first, driver = programWithSecret(cmp.Or(options.Secret, DefaultSecret), first), nil
	}
	fromPod := func(p *program) *Settings {
		files := newPodFiles(ctx, s.Kube, options, p)
		return load(files.origin(), p.source(files), options)
	}
	s.Manager = fromPod(first)
	s.Driver = s.Manager
	if driver == nil || driver == first {
		return
	}
	if file := driver.configPath(); !newPodFiles(ctx, s.Kube, options, driver).reaches(file) {
		s.Manager.Warnings = append(s.Manager.Warnings, config.Problem{File: file,
			Message: "the CSI driver has this from its host, so volumes are " +
				"looked for with the controller manager's settings; give a copy with --pod-file " + file + "=FILE"})
	} else if own := fromPod(driver); !own.sameAs(s.Manager) {
		s.Driver = own
	}
}

func (s *Settings) sameAs(other *Settings) bool {
	if s.Origin != other.Origin || (s.Err == nil) != (other.Err == nil) {
		return false
	}
	return s.Err != nil || maps.Equal(s.Config.Clouds, other.Config.Clouds)
}

func load(origin string, source config.Source, options Options) *Settings {
	cfg, warnings, err := source.Load()
	settings := &Settings{Origin: origin, Warnings: warnings}
	if err != nil {
		settings.Err = fmt.Errorf("%s: %w", origin, err)
		return settings
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Clouds)) {
		client, err := openstack.NewClient(cfg.Clouds[name], openstack.Options{
			UserAgent: "kubectl-openstack/" + version.String(), Timeout: cfg.Metadata.RequestTimeout,
			Transport: options.Transport,
		})
		if err != nil {
			return &Settings{Origin: origin, Warnings: warnings, Err: fmt.Errorf("%s: %w", origin, err)}
		}
		settings.Clouds = append(settings.Clouds, client)
	}
	settings.Config = cfg
	return settings
}
