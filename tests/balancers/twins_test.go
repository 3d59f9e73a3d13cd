package balancers

import (
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

func TestOnePortNumberForTCPAndUDP(t *testing.T) {
	for _, refused := range []string{`^$`, `^POST lbaas/listeners .*"protocol":"HTTP".*"protocol_port":443`} {
		options := fakecloud.Epoxy.Options()
		afterEachWrite(t, options, serviceGroups, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
			address := c.Serve(c.NewService("web", 443))
			c.Edit("web", func(s *v1.Service) {
				quic := c.NewPort(443)
				quic.Name, quic.Protocol = "quic", v1.ProtocolUDP
				s.Spec.Ports = append(s.Spec.Ports, quic)
			})
			c.Settle()
			expectNoWarnings(t, c, "web")
			c.Refuse(http.StatusBadRequest, refused)
			crash(func() { c.Annotate("web", lbtest.Prefix+"x-forwarded-for", "true") })
			expectOpen(c, lbtest.Client(), address, 443)
			for _, listener := range c.Cloud.Snapshot().Listeners.All() {
				want := map[bool]string{true: "HTTP", false: "TCP"}[refused == `^$`]
				if listener.Protocol != "UDP" && listener.Protocol != want || listener.DefaultPoolID == "" {
					t.Errorf("a %s listener has the pool %q", listener.Protocol, listener.DefaultPoolID)
				}
			}
		})
	}
}
