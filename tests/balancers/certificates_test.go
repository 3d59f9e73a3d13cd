package balancers

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
	"github.com/moorline/moorline/tests/framework/tlssecret"
)

const tlsSecret = "moorline.io/tls-secret"

func putSecret(t *testing.T, c *lbtest.Cluster, secret *v1.Secret) {
	t.Helper()
	secrets := c.Kube.CoreV1().Secrets(secret.Namespace)
	old, err := secrets.Get(t.Context(), secret.Name, metav1.GetOptions{})
	if err == nil {
		secret.ObjectMeta = old.ObjectMeta
		_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	} else {
		_, err = secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	}
	must(t, err)
}

func issue(t *testing.T, c *lbtest.Cluster, names ...string) {
	t.Helper()
	for _, name := range names {
		putSecret(t, c, tlssecret.New("default", name, name+".example.com"))
	}
}

// withTLS returns a Service that terminates TLS on port 443, and not on 80.
func withTLS(t *testing.T, c *lbtest.Cluster) *v1.Service {
	t.Helper()
	c.Policy.TLSSecrets = true
	c.Start()
	issue(t, c, "web-tls", "api-tls")
	web := c.NewService("web", 80, 443)
	web.Annotations["moorline.io/port.443.tls-secret"] = "web-tls, api-tls"
	return web
}

// servedCertificates gives the names of the uploads that port 443 has, and "missing" for one that is gone.
func servedCertificates(c *lbtest.Cluster) (names []string) {
	state := c.Cloud.Snapshot()
	for _, l := range state.Listeners.Where(func(l *fakecloud.Listener) bool { return l.DefaultTLSRef != "" }) {
		for _, ref := range append([]string{string(l.DefaultTLSRef)}, l.SNIRefs...) {
			if upload := state.Certificates.Get(path.Base(ref)); upload != nil {
				names = append(names, upload.Name)
			} else {
				names = append(names, "missing")
			}
		}
	}
	return names
}

func expectUploads(t *testing.T, c *lbtest.Cluster, want int) {
	t.Helper()
	if all := c.Cloud.Snapshot().Certificates.All(); len(all) != want {
		t.Errorf("Barbican has %d secrets, want %d", len(all), want)
	}
}

func TestCertificatesAreUploadedOnce(t *testing.T) {
	afterEachWrite(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
		web := withTLS(t, c)
		crash(func() { c.Create(web) })
		served := servedCertificates(c)
		if len(served) != 2 || !strings.Contains(served[0], "web-tls") || !strings.Contains(served[1], "api-tls") {
			t.Errorf("it serves %q", served)
		}
		expectUploads(t, c, 2)
		expectNoWarnings(t, c, "web")
	})
}

func TestCertificateIsRenewedInPlace(t *testing.T) {
	afterEachWrite(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
		address := c.Serve(withTLS(t, c))
		for _, renew := range []func(func()){crash, func(edit func()) { c.Stop(); edit(); c.Start(); c.Settle() }} {
			before := servedCertificates(c)
			whileChecking(c, func() {
				if slices.Contains(servedCertificates(c), "missing") {
					t.Error("a certificate was deleted while it was served")
				}
			}, func() {
				whileServing(t, c, address, []int32{443}, func() { renew(func() { issue(t, c, "web-tls") }) })
			})
			if after := servedCertificates(c); len(after) != 2 || after[0] == before[0] || after[1] != before[1] {
				t.Errorf("it served %q, and serves %q", before, after)
			}
			expectUploads(t, c, 2)
		}
		c.Cloud.ResetRequests()
		c.Start()
		c.Settle()
		expectNoWrites(t, c)
	})
}

func TestUploadsGoWithTheirService(t *testing.T) {
	afterEachWrite(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
		c.Serve(withTLS(t, c))
		foreign := c.Cloud.AddCertificateSecret("mentions " + string(c.Service("web").UID))
		crash(func() { c.Delete("web") })
		if expectUploads(t, c, 1); c.Cloud.Snapshot().Certificates.Get(path.Base(foreign)) == nil {
			t.Error("somebody else's secret is gone")
		}
	})
}

func TestUploadIsFoundThoughTheAnnotationWentDuringACrash(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, _ string) {
		withTLS(t, c)
		c.Refuse(http.StatusBadRequest, `lbaas/`)
		c.Annotate("web", tlsSecret, "web-tls")
		c.Settle()
		expectUploads(t, c, 1)
		c.Stop()
		c.Cloud.ClearFaults()
		c.Edit("web", func(s *v1.Service) { delete(s.Annotations, tlsSecret) })
		c.Start()
		c.Settle()
		expectUploads(t, c, 0)
	})
}

func TestUploadOfAnUnpublishedServiceIsFoundBehindALaggingList(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		withTLS(t, c)
		c.Refuse(http.StatusBadRequest, `^POST floatingips`)
		c.Create(c.NewService("web", 443))
		c.Settle()
		c.Cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 9 * time.Second })
		c.Refuse(http.StatusBadRequest, `lbaas/`)
		c.Annotate("web", tlsSecret, "web-tls")
		c.Wait(time.Second)
		expectUploads(t, c, 1)
		c.Stop()
		c.Cloud.ClearFaults()
		c.Edit("web", func(s *v1.Service) { delete(s.Annotations, tlsSecret) })
		c.Start()
		c.Settle()
		expectUploads(t, c, 0)
	})
}

func TestServedCertificateSurvives(t *testing.T) {
	for says, harm := range map[string]func(*testing.T, *lbtest.Cluster){
		"does not exist": func(t *testing.T, c *lbtest.Cluster) {
			must(t, c.Kube.CoreV1().Secrets("default").Delete(t.Context(), "web-tls", metav1.DeleteOptions{}))
		},
		"tls.key": func(t *testing.T, c *lbtest.Cluster) {
			secret := tlssecret.New("default", "web-tls", "example.com")
			secret.Data[v1.TLSPrivateKeyKey] = tlssecret.New("", "", "example.com").Data[v1.TLSPrivateKeyKey]
			putSecret(t, c, secret)
		},
		"tlsSecrets.enabled": func(_ *testing.T, c *lbtest.Cluster) {
			c.Policy.TLSSecrets = false
			c.Start()
		},
		"upload the certificate": func(t *testing.T, c *lbtest.Cluster) {
			c.Refuse(http.StatusForbidden, `^POST secrets`)
			issue(t, c, "web-tls")
		},
		"list the certificates": func(t *testing.T, c *lbtest.Cluster) {
			c.Cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^secrets"}, Status: http.StatusBadGateway})
			issue(t, c, "web-tls")
		},
	} {
		t.Run(says, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
				address := c.Serve(withTLS(t, c))
				before := servedCertificates(c)
				harm(t, c)
				c.Settle()
				c.AddNode("node-3")
				c.Edit("web", func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange} })
				c.Settle()
				c.ExpectWarning("web", says)
				if after := servedCertificates(c); !slices.Equal(after, before) {
					t.Errorf("it served %q, and serves %q", before, after)
				}
				c.ExpectReached(lbtest.Client(), address, 443, "node-1", "node-2", "node-3")
				c.ExpectReached(lbtest.Stranger(), address, 443)
			})
		})
	}
}

func TestServiceWaitsForASecretOfItsOwnNamespace(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		web := withTLS(t, c)
		web.Namespace = "shop"
		c.Create(web)
		c.Settle()
		c.ExpectWarning("web", "Secret web-tls", "does not exist")
		expectNoWrites(t, c)
		for _, name := range []string{"web-tls", "api-tls"} {
			putSecret(t, c, tlssecret.New("shop", name, "example.com"))
		}
		c.Within(20*time.Second, "an address", func() bool { return c.Address("shop/web") != "" })
	})
}

func TestForgedHoldNamesNoSecret(t *testing.T) {
	const optOut = "moorline.io/port.80.protocol"
	lbtest.Run(t, fakecloud.Options{}, "", func(_ *testing.T, c *lbtest.Cluster) {
		web := c.NewService("web", 80)
		web.Annotations[tlsSecret], web.Annotations[optOut] = "web-tls", "TCP"
		web.Annotations["moorline.io/state"] = `{"format":2,"held":["` + ownership.Hash(optOut, "TCP") + `"]}`
		c.Serve(web)
	})
}
