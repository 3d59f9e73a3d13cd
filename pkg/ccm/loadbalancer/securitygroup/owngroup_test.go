package securitygroup

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const fromSubnet = " from 10.0.0.0/20"

func TestGroupFollowsItsService(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.service("web", 30080)
		web.HealthCheckNodePort = 30100
		w.converge(web)
		w.wantOnNodes("tcp/30080"+fromSubnet, "tcp/30100"+fromSubnet)

		web.Ports = []model.AccessPort{{Protocol: "udp", Port: 53, NodePort: 30053}, {Protocol: "tcp", Port: 1}}
		web.HealthCheckNodePort, web.Backends = 0, w.backends[:2]
		if edit := w.converge(web); len(edit.Open) != 1 || len(edit.Close) != 3 || edit.Close[0].Destructive {
			w.Errorf("opens with %v and closes with %v", edit.Open, edit.Close)
		}
		w.wantAdmitted(w.backends[0].PortID, "udp/30053"+fromSubnet)
		w.wantAdmitted(w.backends[2].PortID)

		w.converge(gone(web))
		w.wantOnNodes()
		w.wantGroups(web, 0)
	})
}

func TestDoubtfulInputChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.service("web", 30080)
		w.converge(web)
		portUnknown := slices.Clone(w.backends)
		portUnknown[1].PortID = ""
		for _, web.Backends = range [][]model.Backend{nil, portUnknown} {
			w.converge(web)
			w.wantOnNodes("tcp/30080" + fromSubnet)
		}
	})
}

func TestTurningItOffRemovesTheGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.service("web", 30080)
		w.converge(web)
		w.settings.Manage = false
		w.converge(web)
		w.wantGroups(web, 0)
	})
}

func TestServicesShareOneWritePerPort(t *testing.T) {
	inWorld(t, func(w *world) {
		var passes sync.WaitGroup
		var want []string
		for i := range 8 {
			want = append(want, fmt.Sprintf("tcp/%d%s", 30000+i, fromSubnet))
			passes.Go(func() { must(w.pass(w.service(fmt.Sprint("web", i), 30000+i))) })
		}
		passes.Wait()
		if got := w.portWrites(); got != len(w.backends) {
			w.Errorf("%d writes to %d ports", got, len(w.backends))
		}
		w.wantOnNodes(want...)
	})
}

func TestGroupAddedDuringOurWriteSurvives(t *testing.T) {
	inWorld(t, func(w *world) {
		theirs, portID := w.cloud.AddSecurityGroup("theirs").ID, w.backends[0].PortID
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: "PUT", Path: portID}, Times: 1, Delay: 10 * time.Second,
		})
		time.AfterFunc(5*time.Second, func() {
			must(w.neutron.UpdatePort(w.Context(), portID, neutron.AnyRevision,
				neutron.PortChange{SecurityGroups: []string{w.operators, theirs}}))
		})
		w.converge(w.service("web", 30080))
		if groups := must(w.neutron.GetPort(w.Context(), portID)).SecurityGroups; len(groups) != 3 ||
			!slices.Contains(groups, theirs) {
			w.Errorf("the port has %v", groups)
		}
	})
}

func TestAdoptionOnlyMarksAndSparesLaterRules(t *testing.T) {
	inWorld(t, func(w *world) {
		web := w.service("web", 30080)
		group := must(w.neutron.CreateSecurityGroup(w.Context(), "lb-sg-uid-web-default-web",
			"Security Group for default/web"))
		for _, rule := range group.Rules {
			must(0, w.neutron.DeleteRule(w.Context(), rule.ID))
		}
		w.addRule(neutron.Rule{
			GroupID: group.ID, Protocol: "tcp", PortMin: 30080, PortMax: 30080, RemotePrefix: "10.0.0.0/20",
		})
		for _, backend := range w.backends {
			must(w.neutron.UpdatePort(w.Context(), backend.PortID, neutron.AnyRevision,
				neutron.PortChange{SecurityGroups: []string{w.operators, group.ID}}))
		}
		if plan := w.converge(web); fmt.Sprint(plan.Open, plan.Close) != fmt.Sprintf("[mark security group %s "+
			"(seamless) tag security group %[1]s (seamless)] []", group.Name) {
			w.Errorf("adoption took %v and %v", plan.Open, plan.Close)
		}

		time.Sleep(2 * time.Second)
		w.addRule(neutron.Rule{
			GroupID: group.ID, Protocol: "tcp", PortMin: 22, PortMax: 22, RemotePrefix: "10.0.0.0/20",
		})
		w.settings.Cluster.ID = "cluster-2"
		w.converge(w.service("web", 30081))
		w.wantOnNodes("tcp/22"+fromSubnet, "tcp/30081"+fromSubnet)
		if tags := w.wantGroups(web, 1)[0].Tags; len(tags) != 2 || !slices.Contains(tags, w.settings.Cluster.Tag()) {
			w.Errorf("tags %v", tags)
		}
	})
}

func TestRestoredServiceReplacesItsGroupWithNoGap(t *testing.T) {
	inWorld(t, func(w *world) {
		before, after := w.service("web", 30080), w.service("web", 30080)
		w.converge(before)
		after.Owner.UID, after.FormerUID = "uid-restored", before.Owner.UID
		w.afterStep = func() { w.wantOnNodes("tcp/30080" + fromSubnet) }
		w.converge(after)
		w.wantGroups(before, 0)
		w.wantGroups(after, 1)
	})
}

func TestSurveySeesDriftInFewRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		var all []model.Access
		for i := range 10 {
			all = append(all, w.service(fmt.Sprint("web", i), 30000+i))
			w.converge(all[i])
		}
		must(0, w.neutron.DeleteRule(w.Context(), w.wantGroups(all[4], 1)[0].Rules[0].ID))
		w.cloud.ResetRequests()
		for i, plan := range must(w.firewall.Survey(w.Context(), all)) {
			if drifted := len(plan.Open) > 0; drifted != (i == 4) {
				w.Errorf("Service %d: %v", i, plan.Open)
			}
		}
		if got := len(w.cloud.Requests()); got != 2 {
			w.Errorf("%d requests, want 2", got)
		}
	})
}

func TestRangesCountAsEnforcedOnlyIfNoOtherRuleIsWider(t *testing.T) {
	for name, tc := range map[string]struct {
		rule     neutron.Rule
		enforced bool
	}{
		"SSH from anywhere":        {neutron.Rule{Protocol: "tcp", PortMin: 22, PortMax: 22}, true},
		"all from private ranges":  {neutron.Rule{RemotePrefix: "10.0.0.0/8"}, true},
		"UDP from anywhere":        {neutron.Rule{Protocol: "udp"}, true},
		"node ports from anywhere": {neutron.Rule{Protocol: "6", PortMin: 30000, PortMax: 32767}, false},
		"all from a wider range":   {neutron.Rule{RemotePrefix: "203.0.0.0/16"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				tc.rule.GroupID = w.operators
				w.addRule(tc.rule)
				open := w.service("web", 30080)
				open.KeepsClientAddress = true
				w.converge(open)
				plan := w.converge(restricted(open))
				if plan.EnforcesRanges != tc.enforced {
					w.Errorf("EnforcesRanges = %v", plan.EnforcesRanges)
				}
				if !tc.enforced {
					w.wantNotice(plan, "Warning", "SecurityGroupTooWide")
				}
				if got := w.admitted(w.backends[0].PortID); !slices.Contains(got, "tcp/30080 from 203.0.113.0/24") ||
					slices.Contains(got, "tcp/30080 from 0.0.0.0/0") {
					w.Errorf("the node admits %v", got)
				}
			})
		})
	}
}
