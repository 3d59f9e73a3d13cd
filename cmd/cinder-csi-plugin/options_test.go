package main

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func parse(t *testing.T, args ...string) *options {
	t.Helper()
	var o options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return &o
}

func TestFlagsOfCloudProviderOpenStackAreAccepted(t *testing.T) {
	o := parse(t, "--endpoint=unix://csi/csi.sock", "--cloud-config=a,b", "--cloud-config=c", "--cluster=kubernetes",
		"--cloud-name=", "--cloud-name=east,west", "--with-topology=false", "--additional-topology=a=1,b=2",
		"--additional-topology", "c=3",
		"--provide-controller-service", "--provide-node-service", "--http-endpoint=:8080", "--pvc-annotations",
		"--kubeconfig=k", "--master=m",
		"--kube-api-qps=7.5", "--kube-api-burst=9", "--min-resync-period=1h", "--user-agent=one", "--user-agent=two",
		"--nodeid=n", "--node-service-no-os-client")
	if err := o.validate(); err != nil {
		t.Error(err)
	}
	source := o.source()
	if !slices.Equal(source.Paths, []string{"a", "b", "c"}) ||
		!slices.Equal(source.Clouds, []string{"", "east", "west"}) {
		t.Errorf("the source is %+v", source)
	}
	if !maps.Equal(o.additionalTopology, map[string]string{"a": "1", "b": "2", "c": "3"}) ||
		!strings.HasPrefix(o.userAgent(), "one two cinder-csi-plugin/") {
		t.Errorf("topology %v, user agent %q", o.additionalTopology, o.userAgent())
	}
}

func TestNodeNeedsNoCloudAndNoFile(t *testing.T) {
	source := parse(t, "--provide-controller-service=false", "--cloud-name=east",
		"--cloud-config="+t.TempDir()+"/missing").source()
	if loaded, _, err := source.Load(); err != nil || len(loaded.Clouds) > 0 {
		t.Errorf("got %+v, %v", loaded, err)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"--endpoint is required": {"--cloud-config=a"},
		"needs --cloud-config":   {"--endpoint=e"},
		"both false": {
			"--endpoint=e", "--provide-controller-service=false", "--provide-node-service=false",
		},
		"not a valid Node label": {"--endpoint=e", "--cloud-config=a", "--additional-topology=region=far east"},
	} {
		if err := parse(t, args...).validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
	}
}

func TestQuotesThatAManifestPassesOnAreStripped(t *testing.T) {
	o := parse(t, `--cloud-name="region-one"`, `--cloud-name=""`, `--cloud-name="a","b"`, `--cloud-config="c"`,
		`--additional-topology="k=v"`)
	if !slices.Equal(o.cloudNames, []string{"region-one", "", "a", "b"}) ||
		!slices.Equal(o.cloudConfig, []string{"c"}) || o.additionalTopology["k"] != "v" {
		t.Errorf("got clouds %q, files %q and topology %q", o.cloudNames, o.cloudConfig, o.additionalTopology)
	}
}
