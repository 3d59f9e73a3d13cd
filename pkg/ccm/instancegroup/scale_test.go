package instancegroup_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestScalingLeavesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 0, withFloatingIP)
		for _, size := range []struct {
			replicas int
			zones    string
		}{{0, "0+0"}, {3, "2+1"}, {5, "3+2"}, {2, "1+1"}, {0, "0+0"}} {
			w.scale("workers", int32(size.replicas))
			w.wantReady("workers")
			w.wantCloud(size.replicas, size.replicas, size.replicas, min(size.replicas, 1))
			equal(t, "zones", w.zones(), size.zones)
		}
		equal(t, "servers made", w.cloud.Count(serverCreates()), 5)
		equal(t, "warnings", len(w.warnings()), 0)
		w.remove("workers")
	})
}

func TestAnUnchangedGroupCostsLittle(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 35, withFloatingIP, func(g *v1alpha1.InstanceGroup) {
			g.Spec.ServerGroupPolicy = "anti-affinity"
		})
		w.cloud.Configure(func(o *fakecloud.Options) {
			o.Quotas = map[fakecloud.Quota]int{fakecloud.ServerGroupMembers: -1}
		})
		w.settle()
		w.wantReady("workers")
		w.cloud.ResetRequests()
		w.groups.ClearActions()
		time.Sleep(10 * time.Minute)
		reconciles := len(w.groups.Actions())
		equal(t, "writes", len(w.cloud.Writes()), 0)
		equal(t, "requests", len(w.cloud.Requests()), 4*reconciles)
		if reconciles < 8 || reconciles > 10 {
			t.Errorf("%d requests to Kubernetes in ten minutes, want one for each reconcile", reconciles)
		}
	})
}

func (w *world) addSecret(namespace, key, content string) {
	_, err := w.client.CoreV1().Secrets(namespace).Create(w.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "join"}, Data: map[string][]byte{key: []byte(content)},
	}, metav1.CreateOptions{})
	must(w.t, err)
}

func withUserData(g *v1alpha1.InstanceGroup) { g.Spec.UserDataSecret = "join" }

func TestAServerIsMadeFromTheWholeTemplate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		storage := w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "storage"})
		w.cloud.AddSubnet(storage.ID, "storage-v4", "10.9.0.0/24")
		w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "other-public", External: true})
		firewall := w.cloud.AddSecurityGroup("nodes")
		must(t, w.cloud.Do(fakecloud.Compute, "POST", "os-keypairs",
			map[string]any{"keypair": map[string]string{"name": "ops"}}, nil))
		w.addSecret(userDataNamespace, v1alpha1.UserDataKey,
			"${MOORLINE_NAME} ${MOORLINE_ZONE} ${MOORLINE_ADDRESSES} ${HOME} {{ v1.id }}")
		w.create("workers", 1, withFloatingIP, withUserData, func(g *v1alpha1.InstanceGroup) {
			g.Spec.Flavor, g.Spec.Image, g.Spec.KeyPair = "3", fakecloud.ImageID, "ops"
			g.Spec.Networks, g.Spec.SecurityGroups = []string{"private", storage.ID}, []string{"nodes", firewall.ID}
			g.Spec.BootVolume = &v1alpha1.BootVolume{SizeGiB: 30, Type: "fast"}
		})
		w.settle()
		w.wantReady("workers")
		w.wantCloud(1, 2, 1, 1)

		server, ports, ip := w.servers()[0], w.ports(), w.cloud.Snapshot().FloatingIPs.All()[0]
		addresses := []string{
			ports[0].FixedIPs[0].IPAddress, ports[0].FixedIPs[1].IPAddress, ports[1].FixedIPs[0].IPAddress, ip.Address,
		}
		equal(t, "user data", server.UserData, server.Name+" az1 "+strings.Join(addresses, ",")+" ${HOME} {{ v1.id }}")
		equal(t, "flavor", server.Flavor.Name, "m1.medium")
		equal(t, "key pair", server.KeyName, "ops")
		equal(t, "security groups", strings.Join(ports[1].SecurityGroups, ","), firewall.ID)
		equal(t, "external network", ip.NetworkID, fakecloud.PublicNetworkID)
		equal(t, "the address names its server",
			strings.Contains(ip.Description, server.Name) && slices.Equal(ip.Tags, server.Tags), true)

		claimed := w.cloud.AddVolume(fakecloud.VolumeSpec{Name: "pvc"})
		w.cloud.AttachVolume(server.ID, claimed.ID)
		equal(t, "volumes", w.cloud.Snapshot().Volumes.Len(), 2)
		w.remove("workers")
		w.wantCloud(0, 0, 0, 0)
		if left := w.cloud.Snapshot().Volumes.All(); len(left) != 1 || left[0].ID != claimed.ID {
			t.Errorf("the volumes left are %v, want only the claim's", left)
		}
	})
}

func TestAServerIsBuiltOnAPortWithMinimumBandwidth(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.Nova.PortsRequestResources = true })
		w.create("workers", 1)
		w.settle()
		w.wantReady("workers")
	})
}

func TestAMistakeMakesNothing(t *testing.T) {
	for text, arrange := range map[string]func(*world, *v1alpha1.InstanceGroup){
		`did you mean "m1.small"?; spec.image: the project sees no image "none"; spec.networks`: func(
			_ *world, g *v1alpha1.InstanceGroup,
		) {
			g.Spec.Flavor, g.Spec.Image, g.Spec.Networks = "m1.smal", "none", []string{"nowhere"}
		},
		"give one ID":         func(w *world, _ *v1alpha1.InstanceGroup) { w.cloud.AddImage("dummy") },
		"spec.securityGroups": func(_ *world, g *v1alpha1.InstanceGroup) { g.Spec.SecurityGroups = []string{"none"} },
		"spec.floatingIP.network": func(_ *world, g *v1alpha1.InstanceGroup) {
			g.Spec.FloatingIP = &v1alpha1.FloatingIP{Network: "private"}
		},
		"no Secret " + userDataNamespace + "/join": func(w *world, g *v1alpha1.InstanceGroup) {
			w.addSecret("default", v1alpha1.UserDataKey, "x")
			withUserData(g)
		},
		"nothing under the key user-data": func(w *world, g *v1alpha1.InstanceGroup) {
			w.addSecret(userDataNamespace, "cloud.conf", "password")
			withUserData(g)
		},
		"use ${MOORLINE_NAME}": func(w *world, g *v1alpha1.InstanceGroup) {
			w.addSecret(userDataNamespace, v1alpha1.UserDataKey, "${MOORLINE_NAEM}")
			withUserData(g)
		},
		"Nova takes 49149": func(w *world, g *v1alpha1.InstanceGroup) {
			w.addSecret(userDataNamespace, v1alpha1.UserDataKey, strings.Repeat("x", 50000))
			withUserData(g)
		},
	} {
		t.Run(text, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.create("workers", 2, func(g *v1alpha1.InstanceGroup) { arrange(w, g) })
				w.settle()
				w.wantReason("workers", "InvalidSpec", text)
				equal(t, "writes", len(w.cloud.Writes()), 0)
				equal(t, "warnings", len(w.warnings()), 1)
				w.remove("workers")
			})
		})
	}
}

func TestAChangedTemplateAppliesToNewServers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 2)
		w.settle()
		w.cloud.ResetRequests()
		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Spec.Flavor, g.Spec.ServerGroupPolicy, g.Spec.FloatingIP = "m1.large", "anti-affinity",
				&v1alpha1.FloatingIP{}
		})
		w.settle()
		w.wantReady("workers")
		equal(t, "writes", len(w.cloud.Writes()), 0)
		equal(t, "outdated", w.get("workers").Status.OutdatedReplicas, 2)

		w.scale("workers", 4)
		w.wantCloud(4, 4, 2, 2)
		w.scale("workers", 2)
		w.wantCloud(2, 2, 2, 1)
		equal(t, "outdated", w.get("workers").Status.OutdatedReplicas, 0)
		equal(t, "flavor", w.servers()[0].Flavor.Name, "m1.large")
	})
}

func TestPause(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1)
		w.settle()
		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Annotations = map[string]string{v1alpha1.PausedAnnotation: ""}
		})
		w.scale("workers", 0)
		w.wantReason("workers", "Paused", "")
		w.wantCloud(1, 1, 0, 1)
		w.edit("workers", func(g *v1alpha1.InstanceGroup) { g.Annotations = nil })
		w.settle()
		w.wantCloud(0, 0, 0, 0)
	})
}

func TestAGroupWithoutItsStatusFindsItsServers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 3, withFloatingIP)
		w.settle()
		w.cloud.ResetRequests()
		w.cloud.Edit(func(s *fakecloud.State) { s.FloatingIPs.All()[0].Description = "for the firewall" })
		w.edit("workers", func(g *v1alpha1.InstanceGroup) { g.Status = v1alpha1.Status{} })
		w.settle()
		w.wantReady("workers")
		equal(t, "writes", len(w.cloud.Writes()), 0)
		equal(t, "outdated", w.get("workers").Status.OutdatedReplicas, 0)
		w.scale("workers", 4)
		equal(t, "the new name's end", strings.HasSuffix(w.servers()[3].Name, "-4"), true)
	})
}

func TestMistakesAreReportedTogetherAndEachSetOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1, withUserData, withFlavor("huge"), func(g *v1alpha1.InstanceGroup) {
			g.Spec.Zones, g.Spec.KeyPair = []string{"az1", "az9"}, "nobody"
			g.Spec.BootVolume = &v1alpha1.BootVolume{SizeGiB: 10, Type: "fsat"}
			g.Spec.Labels = map[string]string{"a b": "c"}
		})
		w.settle()
		for _, field := range []string{"flavor", "zones", "keyPair", "bootVolume.type", "userDataSecret", "labels"} {
			w.wantReason("workers", "InvalidSpec", "spec."+field+":")
		}
		equal(t, "warnings", len(w.warnings()), 1)
		w.edit("workers", withFlavor("m1.small"))
		w.settle()
		equal(t, "warnings once one is mended", len(w.warnings()), 1)
		equal(t, "writes", len(w.cloud.Writes()), 0)
	})
}
