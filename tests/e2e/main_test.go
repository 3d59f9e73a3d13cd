// Package e2e runs our real programs against a real kube-apiserver, under the ServiceAccounts
// and with the arguments that the charts install. The cloud is the fake, or with
// MOORLINE_E2E_CLOUD=real the one in OS_CLOUD. MOORLINE_E2E_ROLES=previous installs the
// accounts and arguments of cloud-provider-openstack instead.
//
// On the fake, three scenarios run at once, or as many as -parallel says, each with a cloud and a cluster of its
// own. On a real cloud they take turns, because they share its project's router and quota.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// clusterPool lends each running scenario a cluster of its own. One takes seconds to start, so it is used again.
type clusterPool struct {
	dir string

	mu   sync.Mutex
	idle []*controlplane.Cluster
}

var clusters clusterPool

func TestMain(m *testing.M) {
	// The default is the number of cores, but scenarios mostly wait, and each cluster takes memory.
	// Ginkgo, which runs csi-sanity on a real cloud, refuses the flag.
	if !framework.RealCloudAsked() {
		_ = flag.Set("test.parallel", "3")
	}
	var err error
	if clusters.dir, err = os.MkdirTemp("", "moorline-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(clusters.dir)
	m.Run()
	for _, c := range clusters.idle {
		c.Stop()
	}
}

// borrow returns a cluster that no other scenario uses until the test ends.
func (p *clusterPool) borrow(t *testing.T) *controlplane.Cluster {
	t.Helper()
	c, err := p.take()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, c)
	})
	return c
}

func (p *clusterPool) take() (*controlplane.Cluster, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		c := p.idle[last]
		p.idle = p.idle[:last]
		return c, nil
	}
	p.mu.Unlock()
	dir, err := os.MkdirTemp(p.dir, "cluster-")
	if err != nil {
		return nil, err
	}
	return framework.StartCluster(context.Background(), dir, installer())
}

// underPreviousRoles is true when the programs have only the rights of cloud-provider-openstack.
func underPreviousRoles() bool { return os.Getenv("MOORLINE_E2E_ROLES") == "previous" }

func installer() framework.Installer {
	if underPreviousRoles() {
		return framework.PreviousCharts
	}
	return framework.Charts
}

// newScenario prepares a scenario that runs on any cloud.
func newScenario(t *testing.T) *framework.Framework {
	t.Helper()
	return newScenarioWith(t, fakecloud.Options{})
}

// newScenarioWith is newScenario with options that apply if the cloud is the fake.
func newScenarioWith(t *testing.T, options fakecloud.Options) *framework.Framework {
	t.Helper()
	inParallel(t)
	if framework.RealCloudAsked() {
		return framework.New(t, clusters.borrow(t), framework.NewRealCloud(t))
	}
	return framework.New(t, clusters.borrow(t), framework.NewFakeCloud(t, options))
}

// inParallel is t.Parallel on the fake. newScenario calls it, and so does a test whose subtests are scenarios.
func inParallel(t *testing.T) {
	if !framework.RealCloudAsked() {
		t.Parallel()
	}
}

// newFakeScenario prepares a scenario that needs Framework.Fake, and skips it on a real cloud.
func newFakeScenario(t *testing.T, options fakecloud.Options) *framework.Framework {
	t.Helper()
	if framework.RealCloudAsked() {
		t.Skip("this scenario needs the fake cloud")
	}
	return newScenarioWith(t, options)
}

// secondCluster is another cluster in the same project.
func secondCluster(t *testing.T, first *framework.Framework) *framework.Framework {
	t.Helper()
	return framework.New(t, clusters.borrow(t), first.Cloud)
}
