package cli

import (
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/tlssecret"
)

// issue makes or renews the Secret web-tls, and returns when it expires.
func (w *world) issue() time.Time {
	secret := tlssecret.New("default", "web-tls", "example.com")
	_ = w.client.CoreV1().Secrets("default").Delete(w.t.Context(), secret.Name, metav1.DeleteOptions{})
	w.add(secret)
	parsed, err := certificate.Parse(secret)
	w.check(err)
	return parsed.NotAfter
}

func (w *world) addTLSService() *v1.Service {
	w.cluster.Policy.TLSSecrets = true
	web := w.addService("web", 443)
	web.Annotations["moorline.io/tls-secret"] = "web-tls"
	w.update(web)
	return web
}

func (w *world) serveTLS() *v1.Service {
	web := w.addTLSService()
	w.issue()
	w.converge(web)
	return web
}

func (w *world) expectUploads(want int) {
	w.t.Helper()
	if got := w.cloud.Snapshot().Certificates.Len(); got != want {
		w.t.Errorf("Barbican has %d secrets, want %d", got, want)
	}
}

func (w *world) addManager(args ...string) {
	w.install("manager", map[string]string{"my.conf": w.cloud.CloudConf()},
		append([]string{"/bin/openstack-cloud-controller-manager", "--cloud-config=/conf/my.conf"}, args...)...)
}

func TestCertificateFromUploadToExpiry(t *testing.T) {
	inWorld(t, fakecloud.Options{CompleteGraphs: true}, func(w *world) {
		web := w.addTLSService()
		w.run("plan").expect(exitFindings, "error", "Secret web-tls: it does not exist")
		expires := w.issue()
		w.run("plan").expect(exitFindings, "upload the certificate of Secret web-tls")
		w.converge(web)
		w.run("plan").expect(exitClean)
		w.run("status service web").expect(exitClean, "certificate web-tls ok expires "+expires.Format(time.DateOnly))

		expires = w.issue()
		w.run("status service web").expect(exitFindings, "certificate web-tls waiting no longer in its Secret",
			"the next step is to upload")
		w.converge(web)

		time.Sleep(time.Until(expires) - 2*time.Hour)
		w.run("status services").expect(exitClean, "the certificate in Secret web-tls expires in 120m")
		time.Sleep(3 * time.Hour)
		w.run("status services").expect(exitFindings, "default/web failing", "the certificate expired")
	})
}

func TestASecretThatThePluginMayNotRead(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.serveTLS()
		w.forbid("secrets")
		w.run("status service web").expect(exitFindings, "default/web unknown",
			"not checked: the ports that use Secret", "certificate web-tls unknown")
		o := w.run("plan").expect(exitFindings, "unchecked the ports that use Secret web-tls", "Steps: 0 seamless")
		if strings.Contains(o.out, "error") {
			w.t.Error("the user's rights are reported as the Service's fault")
		}
	})
}

func TestPlanFollowsTheFlagForSecrets(t *testing.T) {
	for flag, want := range map[string]string{"--tls-secrets": "upload the certificate", "--v=2": "reads no Secrets"} {
		inWorld(t, fakecloud.Options{}, func(w *world) {
			w.addManager(flag)
			w.addTLSService()
			w.issue()
			w.run("plan").expect(exitFindings, want)
		})
	}
}

func TestGCDeletesUploadedCertificates(t *testing.T) {
	for name, arrange := range map[string]func(w *world, web *v1.Service){
		"with their load balancer": func(*world, *v1.Service) {},
		"when nothing else is left": func(w *world, web *v1.Service) {
			ip := w.cloud.Snapshot().FloatingIPs.All()[0]
			w.outside(fakecloud.Network, http.MethodDelete, "floatingips/"+ip.ID, "", nil)
			w.outside(fakecloud.LoadBalancing, http.MethodDelete,
				"lbaas/loadbalancers/"+balancerID(web)+"?cascade=true", "", nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				web := w.serveTLS()
				w.cloud.AddCertificateSecret("somebody's own")
				w.run("gc").expect(exitClean, "nothing behind")
				w.lose(web)
				arrange(w, web)
				w.run("gc --delete --yes").expect(exitClean, "default/web-tls", "kept: younger than ten minutes")
				w.age()
				w.run("gc --delete --yes").expect(exitClean, "certificate")
				w.expectUploads(1)
				w.expectInventory(inventory{})
			})
		})
	}
}

func TestGCKeepsACertificateThatAnotherListenerUses(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.serveTLS()
		w.outside(fakecloud.LoadBalancing, http.MethodPost, "lbaas/listeners", "listener", map[string]any{
			"loadbalancer_id": balancerID(w.serve("other", 80)), "protocol": "TERMINATED_HTTPS", "protocol_port": 443,
			"default_tls_container_ref": w.cloud.Snapshot().Listeners.All()[0].DefaultTLSRef,
		})
		w.lose(web)
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "kept: listener")
		w.expectUploads(1)
		w.expectInventory(inventory{balancers: 1, listeners: 2, pools: 1, floatingIPs: 1})
	})
}

func TestGCSaysThatItMayNotListCertificates(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Service: fakecloud.KeyManager}, Status: http.StatusForbidden,
		})
		w.run("gc").expect(exitFindings, "Not checked: uploaded certificates")
		// A controller manager without --tls-secrets uploads none.
		w.addManager()
		w.run("gc").expect(exitClean, "nothing behind")
	})
}
