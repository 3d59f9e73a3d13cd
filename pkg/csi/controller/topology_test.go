package controller

import (
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func pinnedTo(v *csi.Volume) (zones []string) {
	for _, topology := range v.GetAccessibleTopology() {
		zones = append(zones, topology.GetSegments()[contract.ZoneKey])
	}
	return zones
}

func TestZones(t *testing.T) {
	type placement struct {
		settings     config.BlockStorage
		availability string
		nodes        []string
		zone         string
		pinned       []string
	}
	each(t, map[string]placement{
		"the preferred zone": {nodes: []string{"az2", "nova"}, zone: "az2", pinned: []string{"az2"}},
		"the parameter wins": {
			availability: "az2", nodes: []string{"nova", "az2"}, zone: "az2", pinned: []string{"az2"},
		},
		"no topology":           {zone: "nova", pinned: []string{"nova"}},
		"a sanitised name":      {nodes: []string{"Hall-B"}, zone: "Hall B", pinned: []string{"Hall-B"}},
		"no storage in the 1st": {nodes: []string{"edge", "az2"}, zone: "az2", pinned: []string{"az2"}},
		"mapped zones": {
			settings: config.BlockStorage{ZoneMap: csicall.Pairs("rack 1", "az2", "rack 2", "az2", "rack 3", "nova")},
			nodes:    []string{"rack-2"}, zone: "az2", pinned: []string{"rack-1", "rack-2"},
		},
		"ignored, unknown to Cinder": {
			settings: config.BlockStorage{IgnoreVolumeAZ: true}, nodes: []string{"edge"}, zone: "nova",
		},
		"ignored, known to Cinder": {
			settings: config.BlockStorage{IgnoreVolumeAZ: true}, nodes: []string{"az2"}, zone: "az2",
		},
	}, func(f *fixture, c placement) {
		f.cloud.Configure(func(o *fakecloud.Options) { o.VolumeZones = []string{"nova", "az2", "Hall B"} })
		f.settings = c.settings
		for range 2 {
			made := f.provision("a", csicall.InZones(c.nodes...), csicall.Class("availability", c.availability))
			if zone := f.volume(made.GetVolumeId()).Zone; zone != c.zone || !slices.Equal(pinnedTo(made), c.pinned) {
				f.t.Errorf("in %q and pinned to %q, want %q and %q", zone, pinnedTo(made), c.zone, c.pinned)
			}
		}
	})
}

func TestZoneMismatchNamesItsFixes(t *testing.T) {
	run(t, fakecloud.Options{VolumeZones: []string{"nova"}}, func(f *fixture) {
		fails(f, f.CreateVolume, csicall.Create("a", csicall.InZones("a", "b", "c")), codes.ResourceExhausted, `"nova"`,
			"zone-map", "ignore-volume-az")
		f.expectWrites(0)
		f.restart(func(o *Options) { o.Topology = false })
		if made := f.provision("a", csicall.InZones("a")); made.GetAccessibleTopology() != nil {
			t.Errorf("with topology off: %v", made)
		}
	})
}

func TestAmbiguousZoneLabelIsRefusedWithItsCandidates(t *testing.T) {
	run(t, fakecloud.Options{VolumeZones: []string{"hall a", "hall/a"}}, func(f *fixture) {
		f.settings.ZoneMap = csicall.Pairs("rack 1", "hall a", "rack/1", "hall/a")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.InZones("rack-1", "hall-a")), codes.ResourceExhausted,
			`any of ["rack 1" "rack/1"]`, `any of ["hall a" "hall/a"]`)
	})
}

func TestHiddenZoneListDoesNotStopProvisioning(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("GET", "availability-zone"), Status: 403})
		if zone := f.volume(f.create("a", csicall.InZones("az2"))).Zone; zone != "az2" {
			t.Errorf("created in %s", zone)
		}
	})
}

func TestIgnoredZonesKeepTheRegion(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.settings.IgnoreVolumeAZ = true
		got := f.provision("a", csicall.InZones("az1", "az2"), func(req *csi.CreateVolumeRequest) {
			for _, topology := range req.GetAccessibilityRequirements().GetPreferred() {
				topology.Segments[corev1.LabelTopologyRegion] = "east"
			}
		}).GetAccessibleTopology()
		if len(got) != 1 || len(got[0].GetSegments()) != 1 ||
			got[0].GetSegments()[corev1.LabelTopologyRegion] != "east" {
			t.Errorf("pinned to %v", got)
		}
	})
}

func TestCopyStaysInTheZoneOfItsSource(t *testing.T) {
	each(t, map[string]func(f *fixture, id string) csicall.Option{
		"clone": func(_ *fixture, id string) csicall.Option { return csicall.FromVolume(id) },
		"snapshot": func(f *fixture, id string) csicall.Option {
			return csicall.FromSnapshot(f.readySnapshot("s", id))
		},
	}, func(f *fixture, sourceOf func(*fixture, string) csicall.Option) {
		from := sourceOf(f, f.create("source", csicall.InZones("az2")))
		fails(f, f.CreateVolume, csicall.Create("copy", from, csicall.InZones("az1")), codes.ResourceExhausted,
			`"az1"`, `"az2"`)
		fails(f, f.CreateVolume, csicall.Create("copy", from, csicall.Class("availability", "az1")),
			codes.InvalidArgument, "az1", `"az2"`)
		if got := pinnedTo(f.provision("copy", from, csicall.InZones("az1", "az2"))); !slices.Equal(got,
			[]string{"az2"}) {
			f.t.Errorf("pinned to %v", got)
		}
		f.settings.IgnoreVolumeAZ = true
		if zone := f.volume(f.create("anywhere", from, csicall.InZones("az1"))).Zone; zone != "az2" {
			f.t.Errorf("created in %s", zone)
		}
	})
}

func TestAvailabilityThatNoAllowedNodeReachesIsRefused(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		options := []csicall.Option{csicall.Class("availability", "az2"), csicall.InZones("az1")}
		fails(f, f.CreateVolume, csicall.Create("a", options...), codes.ResourceExhausted, "az1", "az2", "zone-map")
		f.expectWrites(0)
		f.settings.ZoneMap = csicall.Pairs("az1", "az2")
		f.create("mapped", options...)
		f.settings = config.BlockStorage{IgnoreVolumeAZ: true}
		f.create("anywhere", options...)
	})
}

func TestClaimAnnotationsBecomeSchedulerHints(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		near, far := f.addNamed("near"), f.addNamed("far")
		f.addNamed("duplicate")
		f.addNamed("duplicate")
		claim := func(name string, annotations ...string) *corev1.PersistentVolumeClaim {
			return &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop", Name: name, Annotations: csicall.Pairs(annotations...),
				},
			}
		}
		const affinity, antiAffinity = "cinder.csi.openstack.org/affinity", "cinder.csi.openstack.org/anti-affinity"
		kube := fake.NewClientset(claim("good", affinity, " near,\n"+near, antiAffinity, "far"),
			claim("missing", affinity, absentID), claim("vague", affinity, "duplicate"), claim("greedy", affinity,
				strings.Repeat("near ", 65)))
		f.restart(func(o *Options) { o.Claims = kube.CoreV1() })
		of := func(name string) csicall.Option { return csicall.Class(claimNamespaceKey, "shop", claimNameKey, name) }

		for range 2 {
			made := f.provision("a", of("good"))
			hints := f.volume(made.GetVolumeId()).SchedulerHints
			if got := made.GetVolumeContext(); got["affinity"] != near || got["anti-affinity"] != far ||
				hints != `{"same_host":["`+near+`"],"different_host":["`+far+`"]}` {
				t.Errorf("context %v, hints %s", got, hints)
			}
		}
		fails(f, f.CreateVolume, csicall.Create("b", of("missing")), codes.InvalidArgument, affinity, absentID)
		fails(f, f.CreateVolume, csicall.Create("b", of("vague")), codes.InvalidArgument, "use an ID")
		fails(f, f.CreateVolume, csicall.Create("b", of("greedy")), codes.InvalidArgument, "64")
		if hints := f.volume(f.create("b", of("deleted"))).SchedulerHints; hints != "" {
			t.Errorf("a claim that is gone gave hints %s", hints)
		}
	})
}
