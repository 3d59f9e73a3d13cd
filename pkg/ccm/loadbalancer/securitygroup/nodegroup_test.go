package securitygroup

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestNodeGroupHoldsTheUnionAndKeepsForeignRules(t *testing.T) {
	inWorld(t, func(w *world) {
		w.settings.NodeGroupID = w.operators
		w.addRule(neutron.Rule{
			GroupID: w.operators, Protocol: "6", PortMin: 30001, PortMax: 30001, RemotePrefix: "10.0.0.0/20",
		})
		a, b := w.service("a", 30001), w.service("b", 30002)
		w.converge(a)
		w.converge(b)
		w.wantOnNodes("tcp/30001"+fromSubnet, "tcp/30002"+fromSubnet)

		// The node port passes to a new Service before the old one is cleaned up.
		c := w.service("c", 30002)
		w.converge(c)
		w.converge(gone(a))
		w.converge(gone(b))
		w.wantOnNodes("tcp/30001"+fromSubnet, "tcp/30002"+fromSubnet)
		w.converge(gone(c))
		w.wantOnNodes("tcp/30001" + fromSubnet)
		if w.portWrites() != 0 {
			w.Error("a node's port was written to")
		}
	})
}

func (w *world) serviceWithVIP() model.Access {
	web := w.service("web", 30080)
	web.VIPPortID = w.addPort(w.operators).ID
	return web
}

func TestSwitchingModesLeavesNoGapAndOpensNothingElse(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.serviceWithVIP()
		w.converge(web)
		w.afterStep = func() { w.wantOnNodes("tcp/30080" + fromSubnet) }

		w.settings.NodeGroupID = w.operators
		w.restart()
		w.converge(web)
		w.wantAdmitted(web.VIPPortID, "tcp/30080"+fromSubnet, "tcp/80 from 0.0.0.0/0")

		w.settings.NodeGroupID = ""
		w.restart()
		w.converge(web)
		w.wantAdmitted(web.VIPPortID)
	})
}

func TestOldPathStaysWhileANodeLacksTheNodeGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.service("web", 30080)
		w.converge(web)
		w.settings.NodeGroupID = must(w.neutron.CreateSecurityGroup(w.Context(), "on no node", "")).ID
		w.wantNotice(w.converge(web), "Warning", "NodeSecurityGroupMissing")
		w.wantOnNodes("tcp/30080" + fromSubnet)
	})
}

func TestVIPPortWithAHiddenGroupIsSkipped(t *testing.T) {
	inWorld(t, func(w *world) {
		w.settings.NodeGroupID = w.operators
		var made struct {
			LoadBalancer fakecloud.LoadBalancer `json:"loadbalancer"`
		}
		must(0, w.cloud.Do(fakecloud.LoadBalancing, "POST", "lbaas/loadbalancers",
			`{"loadbalancer":{"vip_subnet_id":"`+fakecloud.PrivateSubnetID+`"}}`, &made))
		w.cloud.Settle()
		web := w.service("web", 30080)
		web.VIPPortID = made.LoadBalancer.VIPPortID
		w.wantNotice(w.converge(web), "Normal", "VIPSecurityGroupSkipped")
		w.wantGroups(web, 0)
	})
}

func TestUnknownNodeGroupIsNamedAndBlocksNoDeletion(t *testing.T) {
	inWorld(t, func(w *world) {
		w.settings.NodeGroupID = "typo"
		web := w.service("web", 30080)
		if _, err := w.pass(web); err == nil || !strings.Contains(err.Error(), `node-security-group "typo"`) {
			w.Errorf("got %v", err)
		}
		w.converge(gone(web))
	})
}

func TestPassCutAfterAnyWriteIsFinishedByTheNext(t *testing.T) {
	var writes atomic.Int64
	for cut := int64(0); writes.Swap(0) >= cut; cut++ {
		inWorld(t, func(w *world) {
			web := w.serviceWithVIP()
			w.cloud.OnWrite(func(fakecloud.Request) {
				if writes.Add(1) == cut+1 {
					w.cloud.Inject(fakecloud.Fault{Disconnect: true})
				}
			})
			step := func(access model.Access, onNodes ...string) {
				if _, err := w.pass(access); err != nil || writes.Load() > cut {
					w.cloud.ClearFaults()
					w.restart()
					w.converge(access)
				}
				w.wantOnNodes(onNodes...)
			}
			step(web, "tcp/30080"+fromSubnet)
			w.settings.NodeGroupID = w.operators
			step(web, "tcp/30080"+fromSubnet)
			if !slices.Contains(w.admitted(web.VIPPortID), "tcp/80 from 0.0.0.0/0") {
				w.Errorf("cut at %d: the load balancer's port is closed", cut)
			}
			step(gone(web))
			w.wantGroups(web, 0)
		})
	}
}
