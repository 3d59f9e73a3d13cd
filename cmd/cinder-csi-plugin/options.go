package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/version"
)

type options struct {
	endpoint     string
	httpEndpoint string
	cloudConfig  []string
	topology     bool

	controller     bool
	cluster        string
	cloudNames     []string
	userAgents     []string
	volumeMetadata map[string]string
	pvcAnnotations bool
	kubeconfig     string
	master         string
	kubeQPS        float32
	kubeBurst      int

	node               bool
	additionalTopology map[string]string
	mounterPath        string
	hostRoot           string
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.endpoint, "endpoint", "", "Where to serve CSI: unix://path or tcp://address. Required.")
	flags.StringVar(&o.httpEndpoint, "http-endpoint", "",
		"Address for /metrics and /healthz in plain HTTP, such as :8080. Off if empty.")
	flags.StringSliceVar(&o.cloudConfig, "cloud-config", nil,
		"cloud.conf or clouds.yaml; a later file overrides an earlier one. Required for the controller service.")
	flags.BoolVar(&o.topology, "with-topology", true,
		"Report each Node's zone, and create volumes in the zones of the Nodes.")

	flags.BoolVar(&o.controller, "provide-controller-service", true, "Serve the controller service.")
	flags.StringVar(&o.cluster, "cluster", "",
		"Name of the cluster, written to the metadata of volumes, snapshots and backups.")
	// A string slice would drop --cloud-name="", which is how the unnamed cloud is listed beside others.
	flags.Func("cloud-name",
		`The [Global "name"] sections to use, repeated or with commas. The default is the unnamed [Global].`,
		o.addCloudNames)
	flags.StringArrayVar(&o.userAgents, "user-agent", nil,
		"Put in front of the User-Agent of requests to OpenStack. May be repeated.")
	flags.StringToStringVar(&o.volumeMetadata, "volume-metadata", nil,
		"Metadata for every new volume, as key=value. A value may use ${pvc.name}, ${pvc.namespace} and ${pv.name}.")
	flags.BoolVar(&o.pvcAnnotations, "pvc-annotations", false,
		"Read scheduler hints from the annotations of PersistentVolumeClaims.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"For a controller outside its cluster. $KUBECONFIG wins over it.")
	flags.StringVar(&o.master, "master", "",
		"The API server's URL, in place of the kubeconfig's.")
	flags.Float32Var(&o.kubeQPS, "kube-api-qps", 5, "For --pvc-annotations: requests a second to the API server.")
	flags.IntVar(&o.kubeBurst, "kube-api-burst", 10, "For --pvc-annotations: burst of requests to the API server.")

	flags.BoolVar(&o.node, "provide-node-service", true, "Serve the node service.")
	flags.StringToStringVar(&o.additionalTopology, "additional-topology", nil,
		"More topology segments for this Node, as key=value.")
	flags.StringVar(&o.mounterPath, "mounter-path", "", "A program to run in place of mount. Empty means mount.")
	flags.StringVar(&o.hostRoot, "host-root", "/", "The folder that holds the Node's dev and sys.")

	flags.String("nodeid", "", "")
	flags.Bool("node-service-no-os-client", false, "")
	flags.Duration("min-resync-period", 12*time.Hour, "")
	for _, name := range []string{"nodeid", "node-service-no-os-client", "min-resync-period"} {
		flags.Lookup(name).Deprecated = "it has no effect"
		flags.Lookup(name).Hidden = true
	}
}

// addCloudNames reads CSV, like a string slice: manifests write --cloud-name="east", and no shell
// strips the quotes.
func (o *options) addCloudNames(text string) error {
	if text == "" {
		o.cloudNames = append(o.cloudNames, "")
		return nil
	}
	names, err := csv.NewReader(strings.NewReader(text)).Read()
	for _, name := range names {
		o.cloudNames = append(o.cloudNames, strings.TrimSpace(name))
	}
	return err
}

func (o *options) validate() error {
	var problems []error
	if o.endpoint == "" {
		problems = append(problems, errors.New("--endpoint is required, such as unix://csi/csi.sock"))
	}
	if !o.controller && !o.node {
		problems = append(problems,
			errors.New("--provide-controller-service and --provide-node-service are both false, "+
				"which leaves nothing to serve: set one to true"))
	}
	if o.controller && len(o.cloudConfig) == 0 {
		problems = append(problems,
			errors.New("the controller service needs --cloud-config; on a Node, "+
				"set --provide-controller-service=false"))
	}
	for key, value := range o.additionalTopology {
		if faults := slices.Concat(validation.IsQualifiedName(key),
			validation.IsValidLabelValue(value)); len(faults) > 0 {
			problems = append(problems,
				fmt.Errorf("--additional-topology %s=%s is not a valid Node label: %s", key, value, faults[0]))
		}
	}
	return errors.Join(problems...)
}

// source needs no cloud and no file on a Node, which has no credentials.
func (o *options) source() config.Source {
	switch {
	case !o.controller:
		return config.Source{Paths: o.cloudConfig, SkipMissing: true}
	case len(o.cloudNames) == 0:
		return config.Source{Paths: o.cloudConfig, Clouds: []string{""}}
	default:
		return config.Source{Paths: o.cloudConfig, Clouds: o.cloudNames}
	}
}

func (o *options) userAgent() string {
	return strings.Join(append(slices.Clone(o.userAgents), "cinder-csi-plugin/"+version.String()), " ")
}
