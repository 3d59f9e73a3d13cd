package installation

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/ccm/servercache"
)

// What to say when Leader finds none.
const (
	NoLeader    = "no controller manager holds the lease kube-system/cloud-controller-manager"
	NoLeaderFix = "Unless it runs with --leader-elect=false, check that its pods are running, and read their log."
)

// leaseGrace allows for this machine's clock.
const leaseGrace = time.Minute

// Leader names the controller manager that holds the lease, or is "" if none does.
func (s *Installation) Leader(ctx context.Context) (string, error) {
	lease, err := s.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "cloud-controller-manager",
		metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration+leaseGrace {
		return "", nil
	}
	return ptr.Deref(lease.Spec.HolderIdentity, ""), nil
}

// Inventory returns a new server cache, set up as the controller manager's is.
func (s *Installation) Inventory() *servercache.Cache {
	return servercache.New(s.Cloud(), servercache.Options{PortTag: s.Manager.Config.Networking.PortTag(s.Cluster.Name)})
}

// NoServerFix says what to do about a Node that matches no server, or several.
func NoServerFix(node *v1.Node) string {
	if node.Spec.ProviderID != "" {
		return "If the server is gone, delete the Node. Else check that [Global] logs in to its project and region."
	}
	return "Start its kubelet with --provider-id=openstack:///SERVER-ID, or give one server the Node's name."
}
