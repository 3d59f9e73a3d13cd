package cli

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/cli/plan"
	"github.com/moorline/moorline/tests/framework/fakecloud"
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
