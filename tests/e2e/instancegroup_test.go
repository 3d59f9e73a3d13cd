package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
)

// groupScene is a scenario in which the chart has enabled instance groups.
type groupScene struct {
	*framework.Framework
	t *testing.T
}

func newGroupScene(t *testing.T) groupScene {
	t.Helper()
	if underPreviousRoles() {
		t.Skip("instance groups need rights that only our chart gives")
	}
	g := groupScene{newScenario(t), t}
	g.SetValues(framework.ManagerChart, "instanceGroups.enabled=true")
	g.kubectl("wait", "--for=condition=Established", "crd/instancegroups.moorline.io")
	return g
}

func (g groupScene) check(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g groupScene) kubectl(args ...string) string {
	g.t.Helper()
	output, err := g.Kubectl(g.t.Context(), args...)
	g.check(err)
	return output
}

// manifest is the group "workers", with more of its spec in YAML's flow style.
func (g groupScene) manifest(flavor, spec string) string {
	return g.manifestOf("workers", flavor, spec)
}

func (g groupScene) manifestOf(name, flavor, spec string) string {
	return fmt.Sprintf("apiVersion: moorline.io/v1alpha1\nkind: InstanceGroup\nmetadata: {name: %s}\n"+
		"spec: {flavor: %q, image: %q, zones: [%s], networks: [%q], %s}\n",
		name, flavor, g.Seed.Image.Name, strings.Join(g.Seed.Zones, ", "), g.Seed.Network.Name, spec)
}

func (g groupScene) get(name string) (*v1alpha1.InstanceGroup, error) {
	object, err := g.Dynamic.Resource(v1alpha1.Resource()).Get(g.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return v1alpha1.Decode(object)
}

// rests is nil once the group's current spec has led to the reason and nothing is under way.
func (g groupScene) rests(name, reason string) error {
	group, err := g.get(name)
	if err != nil {
		return err
	}
	c := meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Progressing)
	if c == nil || c.ObservedGeneration != group.Generation || c.Reason != reason || c.Status == metav1.ConditionTrue {
		return fmt.Errorf("its status is %+v", group.Status)
	}
	return nil
}

const allRunning = "AllServersRunning"

func (g groupScene) await(name, reason string) *v1alpha1.InstanceGroup {
	g.t.Helper()
	g.Eventually(name+" is "+reason, func() error { return g.rests(name, reason) })
	group, err := g.get(name)
	g.check(err)
	return group
}

func (g groupScene) isGone(name string) error {
	if group, err := g.get(name); !apierrors.IsNotFound(err) {
		return errors.Join(err, fmt.Errorf("it is %+v", group))
	}
	return nil
}

func (g groupScene) delete(name string) {
	g.t.Helper()
	g.kubectl("delete", "instancegroup", name, "--wait=false")
	g.Eventually(name+" is gone", func() error { return g.isGone(name) })
	g.wantLeft(0)
}

func (g groupScene) wantLeft(count int) {
	g.t.Helper()
	if left := g.Leftovers(); len(left) != count {
		g.t.Fatalf("the cloud has %v, want %d resources", left, count)
	}
}

func (g groupScene) servers(group *v1alpha1.InstanceGroup) []nova.Server {
	g.t.Helper()
	servers, err := g.Nova.ListServers(g.t.Context(), nova.ServerFilter{
		Keep: func(s nova.Server) bool { return s.Metadata[plan.OwnerKey] == string(group.UID) },
	})
	g.check(err)
	return servers
}

func (g groupScene) created(collection string) int {
	return len(slices.DeleteFunc(g.Proxy.Writes(), func(r cloudproxy.Request) bool {
		return r.CreatedID == "" || !strings.HasSuffix(r.Path, "/"+collection)
	}))
}

func TestInstanceGroupScalesAcrossZones(t *testing.T) {
	g := newGroupScene(t)
	g.schemaRefusesBadSpecs()
	g.StartManager(framework.Launch{Config: "[LoadBalancer]\nenabled = false\n"})
	g.Apply(g.manifest(g.Seed.Flavor.Name, "replicas: 0, floatingIP: {}"))
	for _, replicas := range []int{0, 3, 5, 2, 0} {
		g.kubectl("scale", "instancegroup/workers", fmt.Sprint("--replicas=", replicas))
		servers, perZone := g.servers(g.await("workers", allRunning)), map[string]int{}
		for _, server := range servers {
			if perZone[server.Zone]++; server.Status != nova.StatusActive ||
				perZone[server.Zone] > (replicas-1)/len(g.Seed.Zones)+1 {
				t.Errorf("at %d replicas, %s is %s in %s; the zones have %v",
					replicas, server.Name, server.Status, server.Zone, perZone)
			}
		}
		// A server, a port and a floating IP for each, and one server group.
		g.wantLeft(3*replicas + min(replicas, 1))
		if row, want := g.kubectl("get", "ig", "--no-headers"), fmt.Sprintf("workers %d 0 %[1]d 0 0 ",
			replicas); !strings.HasPrefix(strings.Join(strings.Fields(row), " "), want) {
			t.Errorf("kubectl get shows %q, want %q", row, want)
		}
	}
	if made, warnings := g.created("servers"), g.Warnings("workers"); made != 5 || len(warnings) > 0 {
		t.Errorf("made %d servers, want 5; the Warnings are %v", made, warnings)
	}
	g.delete("workers")
}

func TestInstanceGroupKeepsOneFailedServer(t *testing.T) {
	g := newGroupScene(t)
	flavors, err := g.Nova.ListFlavors(t.Context())
	g.check(err)
	if !slices.ContainsFunc(flavors, func(f nova.Flavor) bool { return f.Name == "unschedulable" }) {
		t.Skip("the cloud has no flavor named unschedulable")
	}
	g.StartManager(framework.Launch{})
	g.Apply(g.manifest("unschedulable", "replicas: 2"))
	g.Eventually("the tries are used up", func() error {
		if made, left := g.created("servers"), g.Leftovers(); made < 6 || len(left) != 3 {
			return fmt.Errorf("%d servers were made, and the cloud has %v", made, left)
		}
		return nil
	})
	group := g.await("workers", "ServerFailed")
	ready, servers := meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Ready), g.servers(group)
	if ready.Status != metav1.ConditionFalse || !strings.Contains(ready.Message, "No valid host") {
		t.Errorf("the condition is %+v", ready)
	}
	if len(servers) != 1 || servers[0].Status != nova.StatusError || g.created("servers") != 6 {
		t.Errorf("made %d servers, want 6, and kept %+v", g.created("servers"), servers)
	}
	g.delete("workers")
}

func TestInstanceGroupPageExamples(t *testing.T) {
	g := newGroupScene(t)
	if g.Seed.Image.Name != "dummy" || g.Seed.Network.Name != "private" {
		t.Skip("the examples use the lab's names")
	}
	page, err := os.ReadFile("../../docs/instance-groups.md")
	g.check(err)
	manager := g.StartManager(framework.Launch{Args: []string{"--v=10"}})
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		g.Apply(example[1])
	}
	g.await("workers", allRunning)
	edge := g.servers(g.await("edge", allRunning))[0]
	if len(edge.Volumes) != 1 {
		t.Errorf("the server has the volumes %v, want one to boot from", edge.Volumes)
	}
	// As text, as the certificate's hash in a hex dump of protobuf, and as base64.
	for _, form := range []string{"abcdef.0123456789abcdef", "|0000000000000000|", "I2Nsb3VkLWNvbmZpZw"} {
		if strings.Contains(manager.Log(), form) {
			t.Errorf("the log holds the user data: %q", form)
		}
	}
	g.kubectl("delete", "instancegroups", "--all", "--timeout=5m")
	g.kubectl("delete", "secret", "kubeadm-join", "--namespace=moorline-user-data")
	g.wantLeft(0)
	g.awaitVolumeGone(edge.Volumes[0].ID)
}

func (g groupScene) schemaRefusesBadSpecs() {
	t := g.t
	for spec, text := range map[string]string{
		"replicas: -1":                                 "spec.replicas",
		"replicas: 1, serverGroupPolicy: spread":       "spec.serverGroupPolicy",
		"replicas: 1, bootVolume: {type: fast}":        "spec.bootVolume.sizeGiB",
		"replicas: 1, userDataSecret: default/secret":  "spec.userDataSecret",
		"replicas: 1, serverGroupPolicy: affinity":     "only one zone",
		"replicas: 1, rollingUpdate: {maxSurge: 0}":    "cannot both be 0",
		"replicas: 1, rollingUpdate: {maxSurge: -1}":   "must not be negative",
		"replicas: 1, rollingUpdate: {maxSurge: many}": "spec.rollingUpdate.maxSurge",
		"replicas: 1, repair: {notReadyFor: soon}":     "spec.repair.notReadyFor",
		"replicas: 1, autoscaling: {min: 3, max: 2}":   "min must not exceed max",
	} {
		manifest := strings.Replace(g.manifest("any", spec), "zones: [", "zones: [another, ", 1)
		if err := g.Cluster.Apply(t.Context(), "", manifest); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got %v, want an error with %q", spec, err, text)
		}
	}
}
