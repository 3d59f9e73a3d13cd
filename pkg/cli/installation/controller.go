package installation

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/ccm/servercache"
)

// NoLeaderFix says what to do when Leader finds none.
const NoLeaderFix = "Check that its pods are running, and read their log."

// leaseGrace allows for this machine's clock.
const leaseGrace = time.Minute

// election is what the controller manager's flags say about its lease.
type election struct {
	on              bool
	namespace, name string
}

func defaultElection() election {
	return election{true, metav1.NamespaceSystem, "cloud-controller-manager"}
}

// ElectsLeader reports whether a running controller manager would hold a lease.
func (s *Installation) ElectsLeader() bool { return s.election.on }

// NoLeader is what to say when Leader finds none.
func (s *Installation) NoLeader() string {
	return "no controller manager holds the lease " + s.election.namespace + "/" + s.election.name
}

// Leader names the controller manager that holds the lease, or is "" if none does.
func (s *Installation) Leader(ctx context.Context) (string, error) {
	lease, err := s.Kube.CoordinationV1().Leases(s.election.namespace).Get(ctx, s.election.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return Holder(lease), nil
}

// Holder is "" for a lease that has run out.
func Holder(lease *coordinationv1.Lease) string {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration+leaseGrace {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// ServerCache returns a new server cache, set up as the controller manager's is.
func (s *Installation) ServerCache() *servercache.Cache {
	return servercache.New(s.Cloud(), servercache.Options{PortTag: s.Manager.Config.Networking.PortTag(s.Cluster.Name)})
}

// HasBadProviderID reports whether looking for the Node's server fails before the cloud is asked.
func HasBadProviderID(node *v1.Node) bool {
	_, err := providerid.Parse(node.Spec.ProviderID)
	return node.Spec.ProviderID != "" && err != nil && !errors.Is(err, providerid.ErrOtherProvider)
}

// NoServerFix says what to do about a Node that matches no server, or several.
func NoServerFix(node *v1.Node) string {
	if node.Spec.ProviderID != "" {
		return "If the server is gone, delete the Node. Else check that [Global] logs in to its project and region."
	}
	return "Start its kubelet with --provider-id=openstack:///SERVER-ID, or give one server the Node's name."
}
