package cli

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/cli/status"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (w *world) addToGroup(name string, port int32) *v1.Service {
	service := w.cluster.NewService(name, port)
	service.Annotations["moorline.io/load-balancer-group"] = "edge"
	w.cluster.Create(service)
	time.Sleep(time.Second)
	return service
}

func TestServicesOfAGroup(t *testing.T) {
	inWorld(t, fakecloud.Options{CompleteGraphs: true}, func(w *world) {
		web, mail := w.addToGroup("web", 80), w.addToGroup("mail", 25)
		w.run("plan").expect(exitFindings, "Service default/web to get the load balancer", "create load balancer")
		w.converge(web)
		w.run("status service web").expect(exitClean, "(amphora, owner, group default/edge)", "TCP:25 of default/mail")
		w.run("status service mail").expect(exitClean, "(amphora, guest, group default/edge)")

		clash := w.addToGroup("clash", 80)
		w.run("plan").expect(exitFindings, "error port TCP:80", "is taken by Service default/web")
		w.run("status service clash").expect(exitFindings, "default/clash failing", "is taken by Service default/web")
		w.lose(clash)

		w.lose(web)
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "listener")
		w.expectInventory(inventory{balancers: 1, listeners: 1, pools: 1, floatingIPs: 1})
		w.converge(mail)
		w.run("status service mail").expect(exitClean, "(amphora, owner, group default/edge)")

		w.lose(mail)
		w.age()
		w.run("gc --delete --yes").expect(exitClean)
		w.expectInventory(inventory{})
	})
}

// askForReplacement serves web and mail in one group, and has web ask for another zone.
func (w *world) askForReplacement() (web, mail *v1.Service) {
	w.configure("[LoadBalancer]\ndrain-timeout=30m")
	web, mail = w.addToGroup("web", 80), w.addToGroup("mail", 25)
	w.converge(web)
	w.cluster.Annotate("web", "loadbalancer.openstack.org/availability-zone", "az2")
	w.run("plan").expect(exitFindings, "error", "moorline.io/allow-replacement=true")
	w.cluster.Annotate("web", "moorline.io/allow-replacement", "true")
	return web, mail
}

func (w *world) bootIn(delay time.Duration) {
	w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.LoadBalancerBuild = delay })
}

func TestAReplacementShowsBothLoadBalancers(t *testing.T) {
	inWorld(t, fakecloud.Options{CompleteGraphs: true}, func(w *world) {
		web, _ := w.askForReplacement()
		old := balancerID(web)
		w.run("plan").expect(exitFindings, "create load balancer", "is being replaced")
		w.run("status service web").expect(exitFindings, "default/web waiting", "(amphora, to be left) ok", old)

		w.bootIn(5 * time.Minute)
		w.converge(web)
		w.run("status service web").expect(exitFindings, "default/web waiting", "is being replaced",
			"(amphora, to be left) ok", "the replacement) waiting PENDING_CREATE")
		w.run("gc").expect(exitClean, "nothing behind")

		// Until the address has moved, the old one's faults are the Service's.
		w.cloud.Edit(func(state *fakecloud.State) { state.Pools.All()[0].OperatingStatus = "OFFLINE" })
		w.run("status services").expect(exitFindings)
		w.run("status service web").expect(exitFindings, "as OFFLINE")

		time.Sleep(5 * time.Minute)
		w.converge(web)
		w.run("status service web").expect(exitFindings, "default/web waiting", "connections to drain, until")
		both := decode[status.Report](w.run("status service web -o json")).Objects[0].Children
		if len(both) != 2 || both[0].ID != old || both[1].Children[0].Kind != "floating IP" {
			w.t.Errorf("got %+v", both)
		}

		time.Sleep(30 * time.Minute)
		w.run("plan").expect(exitFindings, old)
		w.converge(web)
		w.run("status service web").expect(exitClean)
		w.expectInventory(inventory{balancers: 1, listeners: 2, pools: 2, floatingIPs: 1})
	})
}

func TestGCDeletesBothLoadBalancersOfAReplacement(t *testing.T) {
	for name, boot := range map[string]time.Duration{"before the move": 5 * time.Minute, "while draining": 0} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				web, mail := w.askForReplacement()
				w.bootIn(boot)
				w.converge(web)
				if got := w.cloud.Snapshot().LoadBalancers.Len(); got != 2 {
					w.t.Fatalf("%d load balancers", got)
				}
				w.lose(web)
				w.lose(mail)
				w.age()
				w.run("gc --delete --yes").expect(exitClean)
				w.expectInventory(inventory{})
			})
		})
	}
}
