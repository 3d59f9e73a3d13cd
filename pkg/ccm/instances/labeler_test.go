package instances_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestHostIDFollowsTheServer(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		go f.label(time.Hour)
		server := f.join(1)[0]
		synctest.Wait()
		node := f.node("node-0")
		if node.Labels[instances.HostIDLabel] != server.HostID ||
			node.Annotations["moorline.io/project-id"] != fakecloud.ProjectID ||
			node.Annotations["moorline.io/region"] != fakecloud.Region {
			t.Fatalf("labels %v, annotations %v", node.Labels, node.Annotations)
		}

		// A migration, and then a shelved server that has left its host.
		for _, host := range []string{"b0b", ""} {
			f.cloud.EditServer(server.ID, func(s *fakecloud.Server) { s.HostID = host })
			time.Sleep(61 * time.Second)
			if got, found := f.node("node-0").Labels[instances.HostIDLabel]; got != host || found != (host != "") {
				t.Errorf("the label is %q, want %q", got, host)
			}
		}

		f.kube.ClearActions()
		f.cloud.ResetRequests()
		time.Sleep(5 * time.Minute)
		if actions := f.kube.Actions(); len(actions) > 0 {
			t.Errorf("with nothing changed: %v", actions)
		}
		f.wantAtMostRequests(5)
	})
}

func TestAnInstanceTypeThatCouldNotBeReadIsFilledInLater(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.useNova("2.38")
		heal := f.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Path: "^flavors"}, Status: http.StatusInternalServerError,
		})
		f.join(1)
		f.label(time.Minute)
		if labels := f.node("node-0").Labels; labels[v1.LabelInstanceTypeStable] != "" ||
			labels[instances.HostIDLabel] == "" {
			t.Errorf("while the flavor is unreadable: %v", labels)
		}
		heal()
		f.label(2 * time.Minute)
		if got := f.node("node-0").Labels[v1.LabelInstanceTypeStable]; got != "m1.small" {
			t.Errorf("instance type %q", got)
		}
	})
}
