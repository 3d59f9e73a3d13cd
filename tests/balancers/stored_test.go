package balancers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// onEachRecording plays a scenario on what an earlier release stored. The controller has not started.
func onEachRecording(t *testing.T, scenario func(t *testing.T, c *lbtest.Cluster, services []v1.Service)) {
	paths, err := filepath.Glob("testdata/format*/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no recordings: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimPrefix(path, "testdata/"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, services := restore(t, path)
				scenario(t, c, services)
			})
		})
	}
}

func restore(t *testing.T, path string) (*lbtest.Cluster, []v1.Service) {
	text, err := os.ReadFile(path)
	must(t, err)
	var r recording
	must(t, json.Unmarshal(text, &r))
	time.Sleep(time.Until(r.Nodes[0].CreationTimestamp.Add(time.Hour)))
	cloud := fakecloud.New(fakecloud.Options{Latency: 20 * time.Millisecond})
	text = bytes.ReplaceAll(text, []byte(r.Certificate), []byte(cloud.AddCertificateContainer("site")))
	must(t, json.Unmarshal(text, &r))
	listing, err := json.Marshal(r.Cloud)
	must(t, err)
	// The recording has the default group and the router's ports too.
	cloud.Edit(func(state *fakecloud.State) {
		state.Ports, state.Rules = fakecloud.Table[fakecloud.Port]{}, fakecloud.Table[fakecloud.Rule]{}
	})
	must(t, cloud.Import(listing))

	c := lbtest.NewCluster(t, cloud, r.ClusterID, r.Settings)
	if r.Settings == "" {
		c.OpenNodePorts(everyone)
	}
	for _, node := range r.Nodes {
		c.CreateNode(&node)
	}
	for _, service := range r.Services {
		c.Create(&service)
	}
	return c, r.Services
}

func key(service v1.Service) string { return service.Namespace + "/" + service.Name }

// traffic says which Nodes a permitted client and a stranger reach through the first port of each Service.
func traffic(c *lbtest.Cluster, services []v1.Service) map[string]string {
	all := map[string]string{}
	for _, s := range services {
		address, port := s.Status.LoadBalancer.Ingress[0].IP, s.Spec.Ports[0].Port
		all[s.Name] = fmt.Sprint(c.Reached(lbtest.Client(), address, port), c.Reached(lbtest.Stranger(), address, port))
	}
	return all
}

func TestUpgradeChangesNothingForClients(t *testing.T) {
	onEachRecording(t, func(t *testing.T, c *lbtest.Cluster, services []v1.Service) {
		before := traffic(c, services)
		for name, reached := range before {
			if strings.HasPrefix(reached, "[]") || strings.HasSuffix(reached, "[]") != (name == "restricted") {
				t.Fatalf("in the recording, %s reaches %s", name, reached)
			}
		}
		whileChecking(c, func() {
			if now := traffic(c, services); !maps.Equal(now, before) {
				t.Errorf("clients reached %v, and now reach %v", before, now)
			}
		}, func() { c.Start(); c.Wait(40 * time.Minute) })
		for _, write := range c.Cloud.Writes() {
			if write.Method != http.MethodPut || write.Service != fakecloud.Network {
				t.Errorf("the upgrade did more than edit marks in Neutron: %s", write)
			}
		}
		for _, s := range services {
			if now := c.Service(key(s)); !reflect.DeepEqual(now.Status, s.Status) {
				t.Errorf("%s published %v, and now publishes %v", s.Name, s.Status, now.Status)
			}
			for _, warning := range c.Warnings(s.Name) {
				if s.Name != "adopted" || warning.Reason != "LoadBalancerSettingsHeld" {
					t.Errorf("%s has the Warning %s", s.Name, warning.Message)
				}
			}
		}

		c.Cloud.ResetRequests()
		c.Start()
		c.Settle()
		expectNoWrites(t, c)
	})
}

func TestUpgradedServicesFollowEdits(t *testing.T) {
	onEachRecording(t, func(t *testing.T, c *lbtest.Cluster, services []v1.Service) {
		balancers := c.Cloud.Snapshot().LoadBalancers.Len()
		c.Start()
		c.AddNode("new")
		for _, s := range services {
			c.Edit(key(s), func(s *v1.Service) { s.Spec.Ports[0].Port += 1000 })
		}
		c.Wait(10 * time.Minute)
		for _, s := range services {
			address, port := s.Status.LoadBalancer.Ingress[0].IP, s.Spec.Ports[0].Port
			if reached := c.Reached(lbtest.Client(), address, port+1000); len(reached) != 3 {
				t.Errorf("the new port of %s reaches %v, want three Nodes", s.Name, reached)
			}
			c.ExpectReached(lbtest.Client(), address, port)
		}
		if now := c.Cloud.Snapshot().LoadBalancers.Len(); now != balancers {
			t.Errorf("%d load balancers became %d", balancers, now)
		}
	})
}

func TestStoredServicesAreDeletedCleanly(t *testing.T) {
	for name, first := range map[string]func(*lbtest.Cluster){
		"during the upgrade": func(*lbtest.Cluster) {},
		"after it":           func(c *lbtest.Cluster) { c.Start(); c.Settle() },
	} {
		t.Run(name, func(t *testing.T) {
			onEachRecording(t, func(t *testing.T, c *lbtest.Cluster, services []v1.Service) {
				first(c)
				var want []string
				for _, s := range services {
					c.Delete(key(s))
					if s.Name == "kept" {
						want = []string{
							"floating IP " + s.Status.LoadBalancer.Ingress[0].IP, "floating IP handmade",
							"floating IP reserved", "listener 22", "load balancer handmade [theirs]",
						}
					}
				}
				c.Start()
				c.Wait(10 * time.Minute)
				for _, s := range services {
					if c.Service(key(s)) != nil {
						t.Errorf("%s keeps its finalizer", s.Name)
					}
				}
				if got := leftovers(c.Cloud.Snapshot()); !slices.Equal(got, want) {
					t.Errorf("left are %q, want %q", got, want)
				}
			})
		})
	}
}

// leftovers lists all that a Service could have made.
func leftovers(state *fakecloud.State) (found []string) {
	for _, lb := range state.LoadBalancers.All() {
		found = append(found, fmt.Sprint("load balancer ", lb.Name, " ", lb.Tags))
	}
	for _, listener := range state.Listeners.All() {
		found = append(found, fmt.Sprint("listener ", listener.ProtocolPort))
	}
	for _, pool := range state.Pools.All() {
		found = append(found, "pool "+pool.Name)
	}
	for _, ip := range state.FloatingIPs.All() {
		if strings.Contains(ip.Description, " ") {
			found = append(found, "floating IP "+ip.Address)
		} else {
			found = append(found, "floating IP "+ip.Description)
		}
	}
	for _, group := range state.SecurityGroups.All() {
		if strings.HasPrefix(group.Name, "lb-sg-") {
			found = append(found, "security group "+group.Name)
		}
		for _, rule := range group.Rules {
			if strings.Contains(rule.Description, "moorline") {
				found = append(found, "rule "+rule.Description)
			}
		}
	}
	slices.Sort(found)
	return found
}
