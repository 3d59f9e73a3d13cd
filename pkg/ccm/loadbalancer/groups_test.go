package loadbalancer_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	fromAmphora = "10.0.9.9"
	fromClient  = "203.0.113.9"
	fromAnybody = "198.51.100.9"
)

// withGroups gives the Nodes one group, the operator's, which admits nothing. Lists ignore their
// filters, so each scenario checks ownership too.
func withGroups(t *testing.T, provider string, scenario func(w *world, operators string)) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters = true })
		operators := must(w.neutron.CreateSecurityGroup(w.t.Context(), "nodes", "")).ID
		w.setNodeGroups(operators)
		w.configure(func(c *config.LoadBalancer) { c.Provider, c.ManageSecurityGroups = provider, true })
		scenario(w, operators)
	})
}

func (w *world) setNodeGroups(ids ...string) {
	for _, port := range w.ports {
		must(w.neutron.UpdatePort(w.t.Context(), port, neutron.AnyRevision, neutron.PortChange{SecurityGroups: ids}))
	}
}

func (w *world) addRule(group string, rule neutron.Rule) {
	rule.GroupID, rule.Direction, rule.EtherType = group, "ingress", "IPv4"
	must(w.neutron.CreateRules(w.t.Context(), []neutron.Rule{rule}))
}

// admits wants the port to let in exactly these of the TCP ports that the tests use.
func (w *world) admits(portID, source string, want ...int) {
	w.t.Helper()
	state := w.cloud.Snapshot()
	got := slices.DeleteFunc([]int{22, 80, 30080, 30081, 30082, 32000}, func(number int) bool {
		return !state.Admits(state.Ports.Get(portID), "tcp", number, netip.MustParseAddr(source))
	})
	if !slices.Equal(got, want) {
		w.t.Errorf("port %s admits %s to %v, want %v", portID, source, got, want)
	}
}

func (w *world) nodesAdmit(source string, want ...int) {
	w.t.Helper()
	for _, port := range w.ports {
		w.admits(port, source, want...)
	}
}

func (w *world) groupsOf(service *v1.Service) []*fakecloud.SecurityGroup {
	return w.cloud.Snapshot().SecurityGroups.Where(func(group *fakecloud.SecurityGroup) bool {
		return strings.Contains(group.Name, string(service.UID))
	})
}

func (w *world) portWrites() int {
	return w.cloud.Count(fakecloud.Match{Method: "PUT", Path: "ports/"})
}

func TestAGroupFollowsItsService(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		web := makeLocal(w.service("web"))
		w.ensure(web).quiet()
		w.nodesAdmit(fromAmphora, 30080, 32000)
		w.nodesAdmit(fromAnybody)

		web.Spec.Ports = []v1.ServicePort{tcp(81)}
		w.dropNode()
		w.ensure(web).quiet()
		w.admits(w.ports[0], fromAmphora)
		w.admits(w.ports[1], fromAmphora, 30081, 32000)

		w.dropNode()
		w.ensure(web).wrote()
		w.addNodes(1)
		w.ensure(web)
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups = false })
		w.ensure(web).wrote(model.DetachGroup, model.DeleteGroup)
	})
}

func TestRefusedMembersLeaveTheOldNodesTheirGroup(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		w.nodes[0].Labels["pool"], w.nodes[1].Labels["pool"] = "old", "new"
		web := annotate(w.service("web"), "node-selector", "pool=old")
		w.ensure(web)
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Method: "PUT", Path: "members"}, Status: 403})
		w.try(annotate(web, "node-selector", "pool=new")).failed("403")
		w.admits(w.ports[0], fromAmphora, 30080)
	})
}

func TestServicesShareWritesToPorts(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		w.cloud.ResetRequests()
		var services sync.WaitGroup
		for i := range int32(8) {
			service := w.service(fmt.Sprint("web", i), tcp(80+i))
			services.Go(func() { w.try(service) })
		}
		services.Wait()
		w.nodesAdmit(fromAmphora, 30080, 30081, 30082)
		expect(w, "writes to ports", w.portWrites(), len(w.ports))
	})
}

func TestAGroupAddedDuringOurWriteSurvives(t *testing.T) {
	withGroups(t, "amphora", func(w *world, operators string) {
		theirs := w.cloud.AddSecurityGroup("theirs").ID
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: "PUT", Path: w.ports[0]}, Times: 1, Delay: 10 * time.Second,
		})
		time.AfterFunc(5*time.Second, func() {
			must(w.neutron.UpdatePort(w.t.Context(), w.ports[0], neutron.AnyRevision,
				neutron.PortChange{SecurityGroups: []string{operators, theirs}}))
		})
		w.ensure(w.service("web"))
		groups := must(w.neutron.GetPort(w.t.Context(), w.ports[0])).SecurityGroups
		expect(w, fmt.Sprint("theirs among three groups ", groups),
			len(groups) == 3 && slices.Contains(groups, theirs), true)
	})
}

func TestAnInheritedGroupKeepsRulesAddedByHandLater(t *testing.T) {
	withGroups(t, "amphora", func(w *world, operators string) {
		web := w.service("web")
		group := must(w.neutron.CreateSecurityGroup(w.t.Context(), "lb-sg-"+string(web.UID)+"-default-web",
			"Security Group for default/web Service LoadBalancer in cluster kubernetes"))
		w.addRule(group.ID, neutron.Rule{Protocol: "tcp", PortMin: 30080, PortMax: 30080, RemotePrefix: "10.0.0.0/20"})
		w.setNodeGroups(operators, group.ID)
		w.ensure(web)

		w.addRule(group.ID, neutron.Rule{Protocol: "tcp", PortMin: 22, PortMax: 22, RemotePrefix: "10.0.0.0/20"})
		web.Spec.Ports = []v1.ServicePort{tcp(81)}
		w.ensure(web)
		w.nodesAdmit(fromAmphora, 22, 30081)
		description := w.groupsOf(web)[0].Description
		expect(w, description, strings.HasSuffix(description, " Service LoadBalancer in cluster kubernetes"), true)
	})
}

func TestARestoredServiceReplacesItsGroupWithNoGap(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		before := w.service("web")
		w.ensure(before)
		w.forget(before)
		after := annotate(before.DeepCopy(), annotation.Adopt, "true")
		after.UID = uuid.NewUUID()
		w.transport.afterWrite = func() { w.nodesAdmit(fromAmphora, 30080) }
		w.ensure(after)
		expect(w, "groups before and after", fmt.Sprint(len(w.groupsOf(before)), len(w.groupsOf(after))), "0 1")
	})
}

func TestAResyncSeesADeletedRule(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		for i := range int32(3) {
			w.ensure(w.service(fmt.Sprint("web", i), tcp(80+i)))
		}
		expect(w, "Services that the resync returns", len(w.resync()), 0)
		group := must(w.neutron.GetSecurityGroup(w.t.Context(), w.groupsOf(w.services[1])[0].ID))
		w.check(w.neutron.DeleteRule(w.t.Context(), group.Rules[0].ID))
		expect(w, "the resync", fmt.Sprint(w.resync()), fmt.Sprint([]any{w.services[1].UID}))
		w.ensure(w.services[1]).wrote(model.AddRules)
	})
}

func TestAGroupIsStatelessWhereTheNodesGroupsAre(t *testing.T) {
	withGroups(t, "amphora", func(w *world, operators string) {
		w.cloud.Edit(func(s *fakecloud.State) { s.SecurityGroups.Get(operators).Stateful = false })
		web := w.service("web")
		w.ensure(web).quiet()
		w.nodesAdmit(fromAmphora, 30080)
		expect(w, "stateful", w.groupsOf(web)[0].Stateful, false)
	})
}

func TestRangesCountAsEnforcedOnlyIfNoOtherRuleIsWider(t *testing.T) {
	for name, row := range map[string]struct {
		rule     neutron.Rule
		enforced bool
	}{
		"SSH from anywhere":        {neutron.Rule{Protocol: "tcp", PortMin: 22, PortMax: 22}, true},
		"UDP from anywhere":        {neutron.Rule{Protocol: "udp"}, true},
		"all from the subnet":      {neutron.Rule{RemotePrefix: "10.0.0.0/20"}, true},
		"all from private ranges":  {neutron.Rule{RemotePrefix: "10.0.0.0/8"}, false},
		"node ports from anywhere": {neutron.Rule{Protocol: "6", PortMin: 30000, PortMax: 32767}, false},
		"all from a wider range":   {neutron.Rule{RemotePrefix: "203.0.0.0/16"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			withGroups(t, "ovn", func(w *world, operators string) {
				w.addRule(operators, row.rule)
				web := w.service("web")
				w.ensure(web)
				web.Spec.LoadBalancerSourceRanges = []string{"203.0.113.0/24"}
				if out := w.try(web); !row.enforced {
					out.said("SecurityGroupTooWide", "").said("LoadBalancerClosed", "")
				}
				expect(w, "the listener is enabled", w.served(web)[0].Enabled, row.enforced)
			})
		})
	}
}

func TestTheNodeGroupHoldsTheUnionAndKeepsForeignRules(t *testing.T) {
	withGroups(t, "amphora", func(w *world, operators string) {
		w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = operators })
		w.addRule(operators, neutron.Rule{Protocol: "tcp", PortMin: 30081, PortMax: 30081, RemotePrefix: "10.0.0.0/20"})
		w.cloud.ResetRequests()
		a, b := w.service("a", tcp(81)), w.service("b", tcp(82))
		w.ensure(a).said("VIPSecurityGroupSkipped", "")
		w.ensure(b)
		w.nodesAdmit(fromAmphora, 30081, 30082)

		// The node port passes to a new Service before the old one is cleaned up.
		c := w.service("c", tcp(82))
		w.ensure(c)
		w.delete(a)
		w.delete(b)
		w.nodesAdmit(fromAmphora, 30081, 30082)
		w.delete(c)
		w.nodesAdmit(fromAmphora, 30081)
		expect(w, "writes to ports", w.portWrites(), 0)
	})
}

func TestSwitchingModesLeavesNoGapAndOpensNothingElse(t *testing.T) {
	withGroups(t, "ovn", func(w *world, operators string) {
		web := w.service("web")
		web.Spec.LoadBalancerSourceRanges = []string{"203.0.113.0/24"}
		w.ensure(web)
		w.transport.afterWrite = func() {
			w.nodesAdmit(fromClient, 30080)
			w.nodesAdmit(fromAnybody)
		}
		w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = operators })
		w.ensure(web).seamless()
		w.admits(w.loadBalancer(web).VIPPortID, fromClient, 80)

		w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = "" })
		w.ensure(web).seamless()
		w.admits(w.loadBalancer(web).VIPPortID, fromClient)
	})
}

func TestTheOldPathStaysWhileANodeLacksTheNodeGroup(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		web := w.service("web")
		w.ensure(web)
		w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = w.cloud.AddSecurityGroup("on no Node").ID })
		w.ensure(web).said("NodeSecurityGroupMissing", "")
		w.nodesAdmit(fromAmphora, 30080)
	})
}

func TestAnUnknownNodeGroupIsNamedAndBlocksNoDeletion(t *testing.T) {
	withGroups(t, "amphora", func(w *world, _ string) {
		w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = "typo" })
		web := w.service("web")
		w.try(web).wrote().failed(`node-security-group "typo"`)
		w.delete(web)
	})
}

func TestAChangeOfModeSurvivesACrashAfterEachWrite(t *testing.T) {
	for cut, crashed := 1, true; crashed; cut++ {
		crashed = false
		withGroups(t, "ovn", func(w *world, operators string) {
			web := w.service("web")
			w.ensure(web)
			w.configure(func(c *config.LoadBalancer) { c.NodeSecurityGroup = operators })
			crashed = w.crashAfter(cut, web)
			w.nodesAdmit(fromAnybody, 30080)
			w.ensure(web)
			w.admits(w.loadBalancer(web).VIPPortID, fromAnybody, 80)
			w.deleteAll()
		})
	}
}
