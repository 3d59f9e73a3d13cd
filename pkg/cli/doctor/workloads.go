package doctor

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/csi/contract"
)

const readTheLog = "Run `kubectl describe` on its pods, and read their log."

func checkController(ctx context.Context, c check, s *installation.Installation) {
	switch leader, err := s.Leader(ctx); {
	case !s.ElectsLeader():
		c.skip("the controller manager's lease", "it runs with --leader-elect=false")
	case err != nil:
		c.add(Warning, "Use an account that may read Leases.",
			"cannot tell whether the controller manager runs: %v", err)
	case leader == "":
		c.add(Error, installation.NoLeaderFix, "%s", s.NoLeader())
	default:
		c.ok("%s leads cluster %s (%s)", leader, s.Cluster.Name, s.Cluster.ID)
	}
	if s.Policy.ObserveOnly {
		c.add(Warning, "Remove the flag to let it act.", "the controller manager runs with --observe-only")
	}
}

func checkWorkloads(c check, s *installation.Installation) {
	for _, role := range []installation.Role{
		installation.ControllerManager, installation.CSIController, installation.CSINodePlugin,
	} {
		if !s.Runs(role) {
			c.skip("the "+string(role), "no Deployment or DaemonSet in "+s.Namespace+" runs it")
		}
	}
	for _, w := range s.Workloads {
		switch {
		case !w.Observed:
			c.skip(w.Name, "Kubernetes has not reported on its pods yet")
		case w.Wanted == 0:
			c.add(Warning, "Scale it up, or correct its node selector, unless another has replaced it.",
				"%s is to run no pod", w.Name)
		case w.Ready == 0:
			c.add(Error, readTheLog, "%s has none of its %d pods ready", w.Name, w.Wanted)
		case w.Ready < w.Wanted:
			c.add(Warning, readTheLog, "%s has %d of %d pods ready", w.Name, w.Ready, w.Wanted)
		default:
			c.ok("%s has %d of %d pods ready", w.Name, w.Ready, w.Wanted)
		}
	}
}

// checkSidecars looks at the leases of the CSI sidecars, whose names end in the driver's.
func checkSidecars(ctx context.Context, c check, s *installation.Installation) {
	leases, err := s.Kube.CoordinationV1().Leases(s.Namespace).List(ctx, metav1.ListOptions{})
	if c.failed("the leases of the CSI sidecars", err) {
		return
	}
	provisioner, held := strings.ReplaceAll(contract.DriverName, ".", "-"), 0
	for _, lease := range leases.Items {
		switch {
		case !strings.HasSuffix(lease.Name, provisioner):
		case installation.Holder(&lease) == "":
			c.add(Error, "Read the log of that sidecar in the CSI controller's pod. "+
				"If you removed the sidecar, delete the lease.", "no CSI sidecar holds the lease %s", lease.Name)
		default:
			held++
		}
	}
	if held > 0 {
		c.ok("CSI sidecars hold %d leases", held)
	} else {
		c.skip("the CSI sidecars", "none holds a lease in "+s.Namespace)
	}
}
