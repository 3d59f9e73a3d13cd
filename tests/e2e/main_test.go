// Package e2e runs our real programs against a real kube-apiserver, under the ServiceAccounts
// and with the arguments that the charts install. The cloud is the fake, or with
// MOORLINE_E2E_CLOUD=real the one in OS_CLOUD. MOORLINE_E2E_ROLES=previous installs the
// accounts and arguments of cloud-provider-openstack instead.
//
// Scenarios share one cluster, so none calls t.Parallel.
package e2e

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// sharedCluster starts the cluster for the first scenario that asks.
var sharedCluster func() (*controlplane.Cluster, error) // TestMain can pass it no other way.

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "moorline-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)

	var started *controlplane.Cluster
	sharedCluster = sync.OnceValues(func() (_ *controlplane.Cluster, err error) {
		started, err = framework.StartCluster(context.Background(), dir, installer())
		return started, err
	})
	m.Run()
	if started != nil {
		started.Stop()
	}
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
	if framework.RealCloudAsked() {
		return scenarioOn(t, framework.NewRealCloud(t))
	}
	return scenarioOn(t, framework.NewFakeCloud(t, options))
}

// newFakeScenario prepares a scenario that needs Framework.Fake, and skips it on a real cloud.
func newFakeScenario(t *testing.T, options fakecloud.Options) *framework.Framework {
	t.Helper()
	if framework.RealCloudAsked() {
		t.Skip("this scenario needs the fake cloud")
	}
	return newScenarioWith(t, options)
}

func scenarioOn(t *testing.T, cloud *framework.Cloud) *framework.Framework {
	t.Helper()
	c, err := sharedCluster()
	if err != nil {
		t.Fatal(err)
	}
	return framework.New(t, c, cloud)
}

// secondCluster is another cluster in the same project. It takes several seconds to start.
func secondCluster(t *testing.T, first *framework.Framework) *framework.Framework {
	t.Helper()
	return framework.New(t, framework.NewCluster(t, installer()), first.Cloud)
}
