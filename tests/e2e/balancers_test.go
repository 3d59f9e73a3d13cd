package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework"
)

const (
	lbPrefix = "loadbalancer.openstack.org/"
	// managedGroups gives each Service the most resources that it can have.
	managedGroups = "[LoadBalancer]\nmanage-security-groups=true\ncreate-monitor=true\n"
)

// balancers is a scenario with the verbs of the load balancer scenarios.
type balancers struct {
	*framework.Framework
	t       *testing.T
	octavia *octavia.Client
}

type serviceEdit func(*corev1.Service)

func newBalancers(t *testing.T, s *framework.Framework) *balancers {
	return &balancers{Framework: s, t: t, octavia: octavia.New(s.API)}
}

// withEachProvider runs a scenario twice. The text that it gets selects the provider.
func withEachProvider(t *testing.T, scenario func(t *testing.T, b *balancers, provider string)) {
	t.Helper()
	inParallel(t)
	for _, provider := range []string{"amphora", "ovn"} {
		t.Run(provider, func(t *testing.T) {
			b := newBalancers(t, newScenario(t))
			b.needProvider(provider)
			scenario(t, b, "[LoadBalancer]\nlb-provider="+provider+"\n")
		})
	}
}

func (b *balancers) needProvider(provider string) {
	b.t.Helper()
	offered, err := b.octavia.Providers(b.t.Context())
	b.check(err)
	if !slices.Contains(offered, provider) {
		b.t.Skipf("the cloud offers only %v", offered)
	}
}

func (b *balancers) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// start runs a controller manager over new Nodes, and returns once they are initialised.
func (b *balancers) start(nodes int, launch framework.Launch) *framework.Program {
	b.t.Helper()
	b.AddNodes(nodes)
	manager := b.StartManager(launch)
	b.AwaitNodes()
	return manager
}

// withPorts sets the ports, each as "80" or "53/UDP". A port that stays keeps its node port.
func withPorts(ports ...string) serviceEdit {
	return func(service *corev1.Service) {
		old := service.Spec.Ports
		service.Spec.Ports = nil
		for _, text := range ports {
			port := corev1.ServicePort{
				Name: "p" + strings.ToLower(strings.ReplaceAll(text, "/", "-")), Protocol: corev1.ProtocolTCP,
			}
			_, _ = fmt.Sscanf(text, "%d/%s", &port.Port, &port.Protocol) // The protocol is optional.
			if i := slices.IndexFunc(old, func(p corev1.ServicePort) bool { return p.Name == port.Name }); i >= 0 {
				port = old[i]
			}
			service.Spec.Ports = append(service.Spec.Ports, port)
		}
	}
}

func withAnnotation(key, value string) serviceEdit {
	return func(service *corev1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value) }
}

// submit creates a Service, by default on port 80, and does not wait.
func (b *balancers) submit(name string, edits ...serviceEdit) {
	b.t.Helper()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	for _, edit := range append([]serviceEdit{withPorts("80")}, edits...) {
		edit(service)
	}
	_, err := b.Client.CoreV1().Services(b.Namespace).Create(b.t.Context(), service, metav1.CreateOptions{})
	b.check(err)
}

// submitEdit changes a Service and does not wait.
func (b *balancers) submitEdit(name string, edits ...serviceEdit) {
	b.t.Helper()
	b.check(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service := b.service(name)
		for _, edit := range edits {
			edit(service)
		}
		_, err := b.Client.CoreV1().Services(b.Namespace).Update(b.t.Context(), service, metav1.UpdateOptions{})
		return err
	}))
}

func (b *balancers) submitDeletion(name string) {
	b.t.Helper()
	b.check(b.Client.CoreV1().Services(b.Namespace).Delete(b.t.Context(), name, metav1.DeleteOptions{}))
}

func (b *balancers) create(name string, edits ...serviceEdit) {
	b.t.Helper()
	b.untilEvent(name, "EnsuredLoadBalancer", func() { b.submit(name, edits...) })
}

func (b *balancers) edit(name string, edits ...serviceEdit) {
	b.t.Helper()
	b.untilEvent(name, "EnsuredLoadBalancer", func() { b.submitEdit(name, edits...) })
}

func (b *balancers) delete(name string) {
	b.t.Helper()
	b.submitDeletion(name)
	b.Eventually("Service "+name+" is gone", func() error { return b.isGone(name) })
}

func (b *balancers) isGone(name string) error {
	_, err := b.Client.CoreV1().Services(b.Namespace).Get(b.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("it is still there; Warnings: %q", b.told(name, corev1.EventTypeWarning)))
}

// untilEvent acts, and waits for one more Event with that reason.
func (b *balancers) untilEvent(name, reason string, act func()) {
	b.t.Helper()
	before := len(b.told(name, reason))
	act()
	b.Eventually(reason+" on "+name, func() error {
		if len(b.told(name, reason)) > before {
			return nil
		}
		return fmt.Errorf("no such Event yet; Warnings: %q", b.told(name, corev1.EventTypeWarning))
	})
}

// told returns the Service's Events of one reason or type, a repeated one as often as it came.
func (b *balancers) told(name, reasonOrType string) []string {
	var messages []string
	for _, event := range b.Events(name) {
		if event.Namespace == b.Namespace && (event.Reason == reasonOrType || event.Type == reasonOrType) {
			messages = append(messages,
				slices.Repeat([]string{event.Reason + ": " + event.Message}, int(max(event.Count, 1)))...)
		}
	}
	return messages
}

func (b *balancers) wantNoWarnings(name string) {
	b.t.Helper()
	if warnings := b.told(name, corev1.EventTypeWarning); len(warnings) > 0 {
		b.t.Errorf("Warnings on %s: %q", name, warnings)
	}
}

func (b *balancers) service(name string) *corev1.Service {
	b.t.Helper()
	service, err := b.Client.CoreV1().Services(b.Namespace).Get(b.t.Context(), name, metav1.GetOptions{})
	b.check(err)
	return service
}

// address is the Service's first published address, or empty.
func (b *balancers) address(name string) string {
	b.t.Helper()
	if ingress := b.service(name).Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

// built is a Service's load balancer as the cloud tells it.
type built struct {
	octavia.LoadBalancer
	floatingIPs []neutron.FloatingIP
	listeners   []octavia.Listener
	pools       []octavia.Pool
}

func (b *balancers) read(name string) (lb built, err error) {
	ctx, id := b.t.Context(), b.service(name).Annotations[annotation.LoadBalancerID]
	if id == "" {
		return lb, errors.New("the Service names no load balancer")
	}
	var found bool
	if lb.LoadBalancer, found, err = b.octavia.LoadBalancer(ctx, id); err != nil || !found {
		return lb, errors.Join(err, fmt.Errorf("cannot read load balancer %s", id))
	}
	if lb.listeners, err = b.octavia.Listeners(ctx, id); err != nil {
		return lb, err
	}
	if lb.pools, err = b.octavia.Pools(ctx, id); err != nil {
		return lb, err
	}
	lb.floatingIPs, err = b.Neutron.ListFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: []string{lb.VIPPortID}})
	return lb, err
}

func (b *balancers) inCloud(name string) built {
	b.t.Helper()
	lb, err := b.read(name)
	b.check(err)
	return lb
}

// shape has a line for each listener, such as "TCP:80 > PROXY x2 monitored", and for each stray pool.
func (lb built) shape() []string {
	var lines []string
	for _, listener := range lb.listeners {
		line := fmt.Sprintf("%s:%d", listener.Protocol, listener.Port)
		for _, pool := range lb.pools {
			if pool.ID == listener.PoolID {
				line += fmt.Sprintf(" > %s x%d", pool.Protocol, len(pool.Members))
				if pool.MonitorID != "" {
					line += " monitored"
				}
			}
		}
		lines = append(lines, line)
	}
	for _, pool := range lb.pools {
		if len(pool.Listeners) == 0 {
			lines = append(lines, "stray pool "+pool.Name)
		}
	}
	slices.Sort(lines)
	return lines
}

// hasShape also asks that the load balancer be ACTIVE, and that the Service publish its address.
func (b *balancers) hasShape(name string, want ...string) error {
	lb, err := b.read(name)
	if err != nil {
		return err
	}
	address := lb.VIPAddress.String()
	if len(lb.floatingIPs) > 0 {
		address = lb.floatingIPs[0].Address
	}
	if diff := cmp.Diff(want, lb.shape()); diff != "" {
		return fmt.Errorf("listeners (-want +got):\n%s", diff)
	}
	if published := b.address(name); lb.Status != octavia.Active || published != address {
		return fmt.Errorf("the load balancer is %s at %s, and the Service publishes %q", lb.Status, address, published)
	}
	return nil
}

func (b *balancers) awaitShape(name string, want ...string) {
	b.t.Helper()
	b.Eventually("the load balancer of "+name+" has its shape", func() error {
		if err := b.hasShape(name, want...); err != nil {
			return fmt.Errorf("%w; Warnings: %q", err, b.told(name, corev1.EventTypeWarning))
		}
		return nil
	})
}

// wantIdentity fails unless the Service still has the load balancer and the address that it had.
func (b *balancers) wantIdentity(name string, was *corev1.Service) {
	b.t.Helper()
	identity := func(s *corev1.Service) string {
		return s.Annotations[annotation.LoadBalancerID] + " at " + s.Status.LoadBalancer.Ingress[0].IP
	}
	if got, want := identity(b.service(name)), identity(was); got != want {
		b.t.Errorf("%s has %s, and had %s", name, got, want)
	}
}

// createdCount is how many members of a collection, such as "floatingips", programs ever made.
func (b *balancers) createdCount(collection string) int {
	count := 0
	for _, write := range b.Proxy.Writes() {
		if write.CreatedID != "" && strings.HasSuffix(write.Path, "/"+collection) {
			count++
		}
	}
	return count
}
