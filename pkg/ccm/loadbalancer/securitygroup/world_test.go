package securitygroup

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// world is three nodes that have the operator's group, and a firewall in the default mode.
type world struct {
	*testing.T
	cloud     *fakecloud.Cloud
	neutron   *neutron.Client
	networkID string
	settings  Settings
	firewall  *Firewall
	operators string
	backends  []model.Backend
	// afterStep, if set, checks what must hold at every moment.
	afterStep func()
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		// Every test runs with the filters ignored, so each one checks ownership too.
		cloud := fakecloud.New(fakecloud.Options{IgnoreFilters: true})
		w := &world{T: t, cloud: cloud, networkID: fakecloud.PrivateNetworkID}
		w.populate()
		test(w)
	})
}

func (w *world) populate() {
	w.settings = Settings{Cluster: ownership.Cluster{Name: "kubernetes", ID: "cluster-1"}, Manage: true}
	w.restart()
	w.operators = must(w.neutron.CreateSecurityGroup(w.Context(), "nodes", "")).ID
	for i := range 3 {
		port := w.addPort(w.operators)
		w.backends = append(w.backends, model.Backend{
			Node: fmt.Sprint("node-", i), PortID: port.ID,
			Address: netip.MustParseAddr(port.FixedIPs[0].Address), Subnet: netip.MustParsePrefix("10.0.0.0/20"),
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) restart() {
	api := must(openstack.NewClient(w.cloud.Config(), openstack.Options{Transport: w.cloud}))
	w.neutron, w.firewall = neutron.New(api), New(api, func() Settings { return w.settings })
}

func (w *world) addPort(groups ...string) neutron.Port {
	port := must(w.neutron.CreatePort(w.Context(), neutron.NewPort{NetworkID: w.networkID, SecurityGroups: groups}))
	slices.SortFunc(port.FixedIPs, func(a, b neutron.FixedIP) int {
		return netip.MustParseAddr(a.Address).Compare(netip.MustParseAddr(b.Address))
	})
	return port
}

func (w *world) addRule(rule neutron.Rule) {
	rule.Direction, rule.EtherType = "ingress", "IPv4"
	must(w.neutron.CreateRules(w.Context(), []neutron.Rule{rule}))
}

func (w *world) service(name string, nodePort int) model.Access {
	return model.Access{
		Owner:        ownership.Owner{Kind: ownership.Service, UID: "uid-" + name, Namespace: "default", Name: name},
		Ports:        []model.AccessPort{{Protocol: "tcp", Port: 80, NodePort: nodePort}},
		Backends:     w.backends,
		SourceRanges: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")},
	}
}

func restricted(access model.Access) model.Access {
	access.SourceRanges = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}
	access.Restricted, access.KeepsClientAddress = true, true
	return access
}

func gone(access model.Access) model.Access { return model.Access{Owner: access.Owner, Gone: true} }

func (w *world) pass(access model.Access) (model.FirewallPlan, error) {
	plan, err := w.firewall.Plan(w.Context(), access)
	for _, step := range slices.Concat(plan.Open, plan.Narrow, plan.Close) {
		if err := w.firewall.Apply(w.Context(), step); err != nil {
			return plan, fmt.Errorf("%s: %w", step, err)
		}
		if w.afterStep != nil {
			w.afterStep()
		}
	}
	return plan, err
}

// converge makes one pass, and checks that neither a second one nor a survey finds more to do.
func (w *world) converge(access model.Access) model.FirewallPlan {
	w.Helper()
	first, err := w.pass(access)
	if err != nil {
		w.Fatal(err)
	}
	again := append(must(w.firewall.Survey(w.Context(), []model.Access{access})),
		must(w.firewall.Plan(w.Context(), access)))
	for _, plan := range again {
		if steps := slices.Concat(plan.Open, plan.Narrow, plan.Close); len(steps) > 0 {
			w.Fatalf("left after a pass: %v", steps)
		}
	}
	return first
}

// admitted lists what all the groups of a port let in together.
func (w *world) admitted(portID string) []string {
	var all []string
	for _, id := range must(w.neutron.GetPort(w.Context(), portID)).SecurityGroups {
		for _, rule := range must(w.neutron.GetSecurityGroup(w.Context(), id)).Rules {
			if o, plain := openingOf(rule); plain {
				all = append(all, o.String())
			} else if id != w.operators {
				all = append(all, rule.Direction)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (w *world) wantAdmitted(portID string, want ...string) {
	w.Helper()
	if diff := cmp.Diff(want, w.admitted(portID), cmpopts.EquateEmpty()); diff != "" {
		w.Errorf("the port admits (-want +got):\n%s", diff)
	}
}

func (w *world) wantOnNodes(want ...string) {
	w.Helper()
	for _, backend := range w.backends {
		w.wantAdmitted(backend.PortID, want...)
		if !slices.Contains(must(w.neutron.GetPort(w.Context(), backend.PortID)).SecurityGroups, w.operators) {
			w.Errorf("%s lost the operator's group", backend.Node)
		}
	}
}

func (w *world) wantGroups(access model.Access, want int) []neutron.SecurityGroup {
	w.Helper()
	groups := must(w.neutron.ListSecurityGroups(w.Context(),
		neutron.SecurityGroupFilter{Name: groupName(access.Owner)}))
	if len(groups) != want {
		w.Fatalf("%d groups, want %d", len(groups), want)
	}
	return groups
}

func (w *world) wantNotice(plan model.FirewallPlan, kind, reason string) {
	w.Helper()
	if len(plan.Notices) != 1 || plan.Notices[0].Type != kind || plan.Notices[0].Reason != reason {
		w.Errorf("got notices %v, want %s %s", plan.Notices, kind, reason)
	}
}

func (w *world) portWrites() int {
	return w.cloud.Count(fakecloud.Match{Method: "PUT", Path: "ports/"})
}
