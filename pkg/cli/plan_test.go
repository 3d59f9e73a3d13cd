package cli

import (
	"fmt"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/cli/plan"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

func TestPlanIsWhatTheControllerThenDoes(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure("[LoadBalancer]\nmanage-security-groups=true")
		web := w.addService("web", 80)
		w.run("plan").expect(exitFindings, "Service default/web", "seamless create load balancer",
			"allocate a floating IP")
		w.converge(web)
		w.run("plan").expect(exitClean, "Unchanged: 1 of 1")

		web.Spec.Ports = []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 443, NodePort: 30443}}
		w.update(web)
		w.run("plan -n elsewhere").expect(exitClean, "Unchanged: 0 of 0")
		w.run("plan").expect(exitFindings, "resets", "TCP:80", "TCP:443")
		planned := decode[plan.Report](w.run("plan -o json")).Objects[0].Steps
		w.cloud.ResetRequests()
		if w.converge(web); len(planned) != len(w.cloud.Writes()) {
			w.t.Errorf("planned %v\nwrote %v", planned, w.cloud.Writes())
		}
	})
}

func TestPlanOfADeletionAndOfABadService(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.serve("web", 80)
		web.DeletionTimestamp, web.Finalizers = new(metav1.Now()),
			[]string{"service.kubernetes.io/load-balancer-cleanup"}
		w.update(web)
		w.addService("bad", 81, "connection-limit", "many")
		w.run("plan").expect(exitFindings, "gap release floating IP",
			"resets delete load balancer "+balancerID(web), "error", `"many"`)
	})
}

func TestPlanListsEveryServiceThatWouldBeClosed(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure("[LoadBalancer]\nlb-provider=ovn")
		for i, name := range []string{"a", "b", "c", "d", "e"} {
			service := w.cluster.NewService(name, 80)
			_, err := lbtest.BuildAsPrevious(w.cloud, "ovn", service, w.servers[0].Address())
			w.check(err)
			if i%2 == 1 {
				service.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange}
			}
			w.add(service)
		}
		w.run("plan").expect(exitFindings, "gap close listener TCP:80", "closed its source ranges cannot be enforced",
			"closed to all clients: default/b, default/d.")
		w.converge(w.cluster.Service("a"))
		w.run("plan").expect(exitFindings, "Unchanged: 3 of 5", "closed to all clients: default/b, default/d.")
	})
}

func TestPlanReportsWhatCannotBeDoneAsAnError(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.serve("web", 80)
		web.Annotations["loadbalancer.openstack.org/availability-zone"] = "az2"
		w.update(web)
		w.run("plan").expect(exitFindings, "error These were fixed at creation", "Unchanged: 0 of 1")
		w.lose(web)
		w.addService("doomed", 81, "availability-zone", "nowhere")
		w.run("plan").expect(exitFindings, `error availability-zone: Octavia has no zone "nowhere"`,
			"Steps: 0 seamless")
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Service: fakecloud.LoadBalancing}, ProxyPage: true})
		w.run("plan").expect(exitFailure, "cannot plan for Service default/doomed")
	})
}

func TestManyServicesCostFewRequests(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure(ownGroups)
		for i := range int32(30) {
			w.addService(fmt.Sprint("web-", i), 100+i)
		}
		w.cluster.Start()
		w.cluster.Settle()
		w.cluster.Stop()
		for _, line := range []string{"plan", "status service"} {
			w.cloud.ResetRequests()
			w.run(line).expect(exitClean)
			if requests := len(w.cloud.Requests()); requests > 20 {
				w.t.Errorf("%s made %d requests, want at most 20", line, requests)
			}
		}
		pool := w.cloud.Snapshot().Pools.All()[7]
		w.outside(fakecloud.LoadBalancing, http.MethodDelete, "lbaas/pools/"+pool.ID, "", nil)
		w.run("plan").expect(exitFindings, "Unchanged: 29 of 30")
	})
}
