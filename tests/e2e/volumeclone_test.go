package e2e

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
)

func TestVolumesAreLeftAloneByAClonedClusterUntilANodeReports(t *testing.T) {
	if underPreviousRoles() {
		t.Skip("those roles may lack the rights to tell a clone")
	}
	s := newScenario(t)
	server := s.AddNodes(1)[0]
	original := s.StartCSIController(framework.Launch{})
	v := &volumeScene{Framework: s, ControllerClient: original.Controller, t: t, cinder: cinder.New(s.API)}
	used, spare := v.create("used", csicall.InZones(server.Zone)), v.create("spare", csicall.InZones(server.Zone))
	callCSI(t, v.ControllerPublishVolume, csicall.Publish(used, server.ID))
	original.Kill()

	// What a backup holds: a Node whose server runs, and whose last heartbeat is as old as the backup.
	leases := s.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	t.Cleanup(func() {
		_ = leases.Delete(context.Background(), server.Name, metav1.DeleteOptions{})
		_ = s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(context.Background(),
			"moorline-servers-cinder-csi", metav1.DeleteOptions{})
	})
	_, err := s.Client.CoreV1().Nodes().Patch(t.Context(), server.Name, types.MergePatchType,
		[]byte(`{"spec": {"providerID": "openstack:///`+server.ID+`"}}`), metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	heartbeat, err := leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec:       coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(-time.Hour)}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}

	v.ControllerClient = s.StartCSIController(framework.Launch{}).Controller
	writes := len(s.Proxy.Writes())
	const why = "looks like a clone"
	refusedCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(used, server.ID), codes.Unavailable, why)
	refusedCSI(t, v.ControllerPublishVolume, csicall.Publish(spare, server.ID), codes.Unavailable, why)
	refusedCSI(t, v.ControllerExpandVolume, csicall.Expand(used, 2), codes.Unavailable, why)
	refusedCSI(t, v.CreateSnapshot, csicall.Snapshot(v.named("s"), used), codes.Unavailable, why)
	refusedCSI(t, v.DeleteVolume, csicall.Delete(spare), codes.Unavailable, why)
	if wrote := s.Proxy.Writes()[writes:]; len(wrote) > 0 {
		t.Errorf("the clone wrote %v", wrote)
	}

	heartbeat.Spec.RenewTime.Time = time.Now()
	if _, err := leases.Update(t.Context(), heartbeat, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	s.Eventually("the restored cluster carries on", func() error {
		return onlyError(tryCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(used, server.ID)))
	})
	v.expect(used, cinder.Available, 0)
}
