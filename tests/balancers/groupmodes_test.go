package balancers

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// groupsAndRules counts those that carry a mark.
func groupsAndRules(c *lbtest.Cluster) (count int) {
	for _, group := range c.Cloud.Snapshot().SecurityGroups.All() {
		count += strings.Count(group.Description, "moorline.io/service=")
		for _, rule := range group.Rules {
			count += strings.Count(rule.Description, "moorline.io/service=")
		}
	}
	return count
}

func TestGroupModeThatIsTakenBackAfterACrashLeavesNothing(t *testing.T) {
	for name, mode := range map[string]string{"own group": serviceGroups, "node group": nodeGroup} {
		for writes := 1; writes <= 2; writes++ {
			t.Run(fmt.Sprint(name, " after write ", writes), func(t *testing.T) {
				lbtest.Run(t, fakecloud.Options{}, ovn, func(t *testing.T, c *lbtest.Cluster) {
					c.Serve(c.NewService("web", 80))
					if !c.CrashAfterWrite(writes, func() { c.Configure(ovn + mode) }) {
						t.Fatal("the new mode made too few writes")
					}
					if groupsAndRules(c) == 0 {
						t.Fatal("the new mode made nothing")
					}
					// The new process is still filling its caches, so it never sees the other mode.
					c.Configure(ovn)
					c.Settle()
					if left := groupsAndRules(c); left > 0 {
						t.Errorf("%d groups and rules are left", left)
					}
				})
			})
		}
	}
}

func TestFormerNodeGroupIsRememberedWhileTheNodesLackTheNewOne(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, nodeGroup, func(t *testing.T, c *lbtest.Cluster) {
		c.Serve(c.NewService("web", 80))
		c.Configure(strings.Replace(nodeGroup, fakecloud.DefaultGroupID, c.Cloud.AddSecurityGroup("unused").ID, 1))
		c.Settle()
		c.ExpectWarning("web", "lacks node-security-group")
		c.Start()
		c.Delete("web")
		c.Settle()
		if left := groupsAndRules(c); left > 0 {
			t.Errorf("%d groups and rules are left", left)
		}
	})
}

func TestModeThatIsTakenBackDuringAWriteToPortsClosesNothing(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(_ *testing.T, c *lbtest.Cluster) {
		address := c.Serve(c.NewService("web", 80))
		c.Cloud.Slow(lbtest.WritesLike("PUT .*ports/"), 10*time.Second)
		c.Configure(nodeGroup)
		c.Wait(5 * time.Second)
		c.Configure(serviceGroups)
		for range 60 {
			c.Wait(time.Second)
			expectOpen(c, lbtest.Client(), address, 80)
		}
	})
}

func TestDuplicateGroupIsRememberedUntilItCanGo(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, ovn+nodeGroup, func(t *testing.T, c *lbtest.Cluster) {
		c.Serve(c.NewService("web", 80))
		c.Serve(c.NewService("mail", 25))
		before, all := groupsAndRules(c), c.Cloud.Snapshot().SecurityGroups.All()
		own := all[slices.IndexFunc(all, func(g *fakecloud.SecurityGroup) bool {
			return strings.HasSuffix(g.Name, "-web")
		})]
		setGroups := func(ids string) {
			port := c.Cloud.Snapshot().Ports.All()
			at := slices.IndexFunc(port, func(p *fakecloud.Port) bool { return p.DeviceOwner == "compute:az1" })
			must(t, c.Cloud.Do(fakecloud.Network, http.MethodPut, "ports/"+port[at].ID,
				json.RawMessage(`{"port":{"security_groups":[`+ids+`]}}`), nil))
		}
		// No group is removed while a Node lacks the node group.
		setGroups("")
		c.Settle()
		must(t, c.Cloud.Do(fakecloud.Network, http.MethodPost, "security-groups", json.RawMessage(
			fmt.Sprintf(`{"security_group":{"name":%q,"description":%q}}`, own.Name, own.Description)), nil))
		c.Annotate("web", "moorline.io/retry", "1")
		c.Settle()
		setGroups(strconv.Quote(fakecloud.DefaultGroupID))
		if c.Settle(); groupsAndRules(c) != before {
			t.Errorf("%d groups and rules, want %d", groupsAndRules(c), before)
		}
	})
}
