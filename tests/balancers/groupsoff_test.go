package balancers

import (
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

func TestTurningSecurityGroupsOffRemovesThem(t *testing.T) {
	for _, provider := range []string{"amphora", "ovn"} {
		t.Run(provider, func(t *testing.T) {
			off := "lb-provider=" + provider + "\n"
			lbtest.Run(t, fakecloud.Options{}, off+"manage-security-groups=true",
				func(t *testing.T, c *lbtest.Cluster) {
					ours := func() int {
						return len(c.Cloud.Snapshot().SecurityGroups.Where(func(g *fakecloud.SecurityGroup) bool {
							return strings.HasPrefix(g.Name, "lb-sg-")
						}))
					}
					c.Serve(c.NewService("web", 80))
					if ours() != 1 {
						t.Fatalf("the Service has %d groups, want 1", ours())
					}
					c.Configure(off)
					c.Within(30*time.Second, "its group is gone", func() bool { return ours() == 0 })
				})
		})
	}
}
