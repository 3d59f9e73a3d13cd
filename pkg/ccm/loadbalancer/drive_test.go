package loadbalancer_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// outcome sums up the reconciles until a Service was done, failed or was blocked.
type outcome struct {
	t       tester
	last    loadbalancer.Outcome
	err     error
	steps   []model.Step
	notices []model.Notice
}

func (w *world) currentNodes() model.Nodes {
	return model.Nodes{Version: w.version, All: w.nodes, NotReady: w.notReady}
}

// input holds the Service first, and then those that share its load balancer and have been reconciled.
func (w *world) input(service *v1.Service, deleting bool) (loadbalancer.Input, []*v1.Service) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.known[service.UID] = service
	all := []loadbalancer.Service{{Object: service.DeepCopy(), Deleting: deleting, ReadyNodes: w.ready}}
	for _, uid := range slices.Sorted(maps.Keys(w.known)) {
		if uid != service.UID {
			all = append(all, loadbalancer.Service{Object: w.known[uid].DeepCopy(), ReadyNodes: w.ready})
		}
	}
	in := loadbalancer.Input{Services: loadbalancer.Groups(all)[0], Nodes: w.currentNodes()}
	var originals []*v1.Service
	for _, member := range in.Services {
		originals = append(originals, w.known[member.Object.UID])
	}
	return in, originals
}

func (w *world) writeBack(service *v1.Service, out loadbalancer.Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, value := range out.Annotations {
		if service.Annotations[key] = value; value == "" {
			delete(service.Annotations, key)
		}
	}
	if out.Status != nil {
		service.Status.LoadBalancer = *out.Status
	}
}

func (w *world) drive(ctx context.Context, service *v1.Service, deleting bool, trigger model.Trigger) outcome {
	w.t.Helper()
	out := outcome{t: w.t}
	for deadline := time.Now().Add(8 * time.Minute); time.Now().Before(deadline); trigger = model.Continue {
		in, group := w.input(service, deleting)
		in.Trigger, in.Allow = trigger, w.allow
		result := w.engine.Reconcile(ctx, in)
		if ctx.Err() != nil {
			return out
		}
		for i, member := range group {
			w.writeBack(member, result.Services[i])
		}
		out.last, out.err = result.Services[0], result.Services[0].Err
		out.steps, out.notices = append(out.steps, out.last.Applied...), append(out.notices, out.last.Notices...)
		if result.Wait == nil || deleting && out.last.Done() {
			return out
		}
		result.Wait(ctx)
	}
	out.err = fmt.Errorf("still waiting for %s", out.last.Waiting)
	return out
}

func (w *world) try(service *v1.Service) outcome {
	w.t.Helper()
	return w.drive(w.t.Context(), service, false, model.Refresh)
}

func (w *world) tryDelete(service *v1.Service) outcome {
	w.t.Helper()
	return w.drive(w.t.Context(), service, true, model.Refresh)
}

func (w *world) preview(service *v1.Service, deleting bool) loadbalancer.Preview {
	in, _ := w.input(service, deleting)
	return loadbalancer.New(w.options).Plan(w.t.Context(), in)[0]
}

// ensure also shows that a new controller would then write nothing.
func (w *world) ensure(service *v1.Service) outcome {
	w.t.Helper()
	out := w.try(service)
	if out.err != nil || !out.last.Done() {
		w.t.Fatalf("%s: error %v, waiting for %q, after %v", service.Name, out.err, out.last.Waiting, out.steps)
	}
	if again := w.preview(service, false); again.Err != nil || again.Waiting != "" || len(again.Steps) > 0 {
		w.t.Fatalf("%s: a second plan has error %v, waits for %q and would %v",
			service.Name, again.Err, again.Waiting, again.Steps)
	}
	return out
}

func (w *world) delete(service *v1.Service) outcome {
	w.t.Helper()
	w.gone.Store(string(service.UID), true)
	out := w.tryDelete(service)
	if out.err != nil || !out.last.Done() {
		w.t.Fatalf("delete %s: error %v, waiting for %q, after %v", service.Name, out.err, out.last.Waiting, out.steps)
	}
	service.Status = v1.ServiceStatus{}
	w.forget(service)
	w.gone.Delete(string(service.UID))
	return out
}

func (w *world) forget(service *v1.Service) {
	w.engine.Forget(service.UID)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.known, service.UID)
}

func (w *world) nameOf(service *v1.Service) string {
	return model.Identify(service, w.options.Cluster).Name()
}

// deleteAll also checks that nothing with the cluster's mark is left.
func (w *world) deleteAll() {
	w.t.Helper()
	ctx := w.t.Context()
	for _, service := range w.services {
		w.delete(service)
	}
	for _, port := range w.ports {
		w.check(w.neutron.DeletePort(ctx, port))
	}
	for _, lb := range w.loadBalancers() {
		w.t.Errorf("load balancer %s is left", lb.Name)
	}
	for _, ip := range must(w.neutron.ListFloatingIPs(ctx, neutron.FloatingIPFilter{})) {
		if stamp, _ := ownership.ParseStamp(ip.Description); stamp.ClusterID == w.options.Cluster.ID {
			w.t.Errorf("floating IP %q is left", ip.Description)
		}
	}
	for _, group := range must(w.neutron.ListSecurityGroups(ctx, neutron.SecurityGroupFilter{})) {
		if stamp, _ := ownership.ParseStamp(group.Description); stamp.ClusterID == w.options.Cluster.ID {
			w.t.Errorf("security group %s is left", group.Name)
		}
	}
}

func (w *world) resync() (drifted []types.UID) {
	w.t.Helper()
	var services []loadbalancer.Service
	for _, service := range w.services {
		services = append(services, loadbalancer.Service{Object: service.DeepCopy(), ReadyNodes: w.ready})
	}
	for _, drift := range must(w.engine.Resync(w.t.Context(), services, w.currentNodes())) {
		drifted = append(drifted, drift.UID)
	}
	return drifted
}

// wrote wants exactly these steps. Each is an operation, which " target" may follow.
func (o outcome) wrote(want ...model.Op) outcome {
	o.t.Helper()
	if !slices.EqualFunc(o.steps, want, func(step model.Step, want model.Op) bool {
		return step.Op == want || on(step.Op, step.Target) == want
	}) {
		o.t.Errorf("applied %q\nwant    %q", o.steps, want)
	}
	return o
}

func on(op model.Op, target string) model.Op { return op + model.Op(" "+target) }

func (o outcome) seamless() outcome {
	o.t.Helper()
	for _, step := range o.steps {
		if step.Class != model.Seamless {
			o.t.Errorf("applied %s", step)
		}
	}
	return o
}

func (o outcome) quiet() outcome {
	o.t.Helper()
	for _, notice := range o.notices {
		if notice.Type == v1.EventTypeWarning {
			o.t.Errorf("warned: %s", notice.Message)
		}
	}
	return o
}

func (o outcome) said(reason, text string) outcome {
	o.t.Helper()
	if !slices.ContainsFunc(o.notices,
		func(n model.Notice) bool { return n.Reason == reason && strings.Contains(n.Message, text) }) {
		o.t.Errorf("no notice %s with %q among %v (error %v)", reason, text, o.notices, o.err)
	}
	return o
}

func (o outcome) failed(texts ...string) outcome {
	o.t.Helper()
	for _, text := range texts {
		if o.err == nil || !strings.Contains(o.err.Error(), text) {
			o.t.Errorf("error is %v, want %q in it", o.err, text)
		}
	}
	return o
}

func expect[T comparable](w *world, what string, got, want T) {
	w.t.Helper()
	if got != want {
		w.t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func address(service *v1.Service) string {
	var all []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		all = append(all, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return strings.Join(all, " ")
}

func idOf(service *v1.Service) string { return service.Annotations[annotation.LoadBalancerID] }

func (w *world) loadBalancers() []octavia.LoadBalancer {
	return must(w.octavia.LoadBalancers(w.t.Context(), octavia.Filter{Tag: w.options.Cluster.Tag()}))
}

func (w *world) loadBalancer(service *v1.Service) octavia.LoadBalancer {
	w.t.Helper()
	lb, found, err := w.octavia.LoadBalancer(w.t.Context(), idOf(service))
	if !found {
		w.t.Fatalf("%s has no load balancer: %v", service.Name, err)
	}
	return lb
}

// served is a listener with everything behind it.
type served struct {
	octavia.Listener
	pool    octavia.Pool
	members []octavia.Member
	monitor octavia.Monitor
}

// served returns all listeners of the Service's load balancer, by port.
func (w *world) served(service *v1.Service) []served {
	ctx := w.t.Context()
	pools := must(w.octavia.Pools(ctx, idOf(service)))
	var all []served
	for _, listener := range must(w.octavia.Listeners(ctx, idOf(service))) {
		one := served{Listener: listener}
		if i := slices.IndexFunc(pools, func(pool octavia.Pool) bool { return pool.ID == listener.PoolID }); i >= 0 {
			one.pool, one.members = pools[i], must(w.octavia.Members(ctx, listener.PoolID))
		}
		if one.pool.MonitorID != "" {
			one.monitor = must(w.octavia.Monitor(ctx, one.pool.MonitorID))
		}
		all = append(all, one)
	}
	slices.SortFunc(all, func(a, b served) int {
		return cmp.Or(a.Port-b.Port, cmp.Compare(a.Protocol.Transport(), b.Protocol.Transport()))
	})
	return all
}

// has compares each listener, written as "80 TCP>PROXY 2 HTTP": port, protocols, members, monitor.
func (w *world) has(service *v1.Service, want ...string) {
	w.t.Helper()
	var got []string
	for _, one := range w.served(service) {
		got = append(got,
			strings.TrimSpace(fmt.Sprintf("%d %s>%s %d %s",
				one.Port, one.Protocol, one.pool.Protocol, len(one.members), one.monitor.Type)))
	}
	if pools := len(w.loadBalancer(service).Pools); !slices.Equal(got, want) || pools != len(want) {
		w.t.Errorf("%s has %q and %d pools, want %q", service.Name, got, pools, want)
	}
}

func (w *world) floatingIP(address string) (neutron.FloatingIP, bool) {
	found := must(w.neutron.ListFloatingIPs(w.t.Context(), neutron.FloatingIPFilter{Address: address}))
	if len(found) == 0 {
		return neutron.FloatingIP{}, false
	}
	return found[0], true
}

// expectFloatingIP wants the address "released", "unbound" or "bound".
func (w *world) expectFloatingIP(address, want string) {
	w.t.Helper()
	got := "released"
	if ip, exists := w.floatingIP(address); exists && ip.PortID == "" {
		got = "unbound"
	} else if exists {
		got = "bound"
	}
	expect(w, "floating IP "+address, got, want)
}

func (w *world) reserveFloatingIP() neutron.FloatingIP {
	public := must(w.neutron.ListNetworks(w.t.Context(), neutron.NetworkFilter{OnlyExternal: true}))[0]
	return must(w.neutron.CreateFloatingIP(w.t.Context(),
		neutron.NewFloatingIP{NetworkID: public.ID, Description: "reserved by hand"}))
}

// byHand makes an operator's write to Octavia and waits for it to end.
func (w *world) byHand(service *v1.Service, write func(ctx context.Context) error) {
	w.t.Helper()
	w.check(write(w.t.Context()))
	for {
		time.Sleep(time.Second)
		if lb, found, err := w.octavia.LoadBalancer(w.t.Context(), idOf(service)); err != nil || !found ||
			!lb.Status.Pending() {
			w.check(err)
			if lb.Provider == model.OVN {
				// It may still be removing members.
				time.Sleep(3 * time.Second)
			}
			return
		}
	}
}

func put[T any](w *world, service *v1.Service, path, key string, body T) {
	w.t.Helper()
	w.byHand(service, func(ctx context.Context) error {
		return w.api.Do(ctx, openstack.Request{
			Service: openstack.LoadBalancer, Op: "edit", Method: http.MethodPut, Path: path,
			Body: openstack.Wrap(key, body),
		}, nil)
	})
}
