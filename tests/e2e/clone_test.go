package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// A restored backup is a cluster whose Nodes last reported long ago, while their servers still run.
func TestACloneWritesNothingUntilAnOldNodeReports(t *testing.T) {
	s, ctx := newScenario(t), t.Context()
	server := s.AddNodes(1)[0]
	leases := s.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec:       coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(-time.Hour)}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	s.StartManager(framework.Launch{})
	s.Apply("apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {type: LoadBalancer, ports: [{port: 80}]}\n")
	const why = "looks like a clone"
	s.Eventually("the Service says why it waits", func() error {
		warnings := s.Warnings("web")
		if !slices.ContainsFunc(warnings, func(e corev1.Event) bool { return strings.Contains(e.Message, why) }) {
			return fmt.Errorf("its Warnings are %v", warnings)
		}
		return nil
	})
	plugin := s.StartCSIController(framework.Launch{})
	if _, err := plugin.Controller.CreateVolume(ctx, csicall.Create("pvc")); !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("creating a volume gave %v, want a refusal", err)
	}
	if writes := s.Proxy.Writes(); len(writes) > 0 {
		t.Fatalf("the clone wrote %v", writes)
	}

	s.Eventually("the restored cluster carries on", func() error {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		if len(s.Proxy.Writes()) == 0 {
			return errors.New("it has written nothing")
		}
		return nil
	})
}
