package ccm

import (
	"context"
	"strconv"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// maxVerbosity is the last level at which client-go logs no bodies. The framework's own
// clients, to which we can give no other logger, send tokens in theirs: the TokenReview of
// whoever scrapes /metrics, and the TokenRequests of --use-service-account-credentials.
const maxVerbosity = 7

func limitVerbosity(ctx context.Context, flags *pflag.FlagSet) error {
	if asked, _ := strconv.Atoi(flags.Lookup("v").Value.String()); asked <= maxVerbosity {
		return nil
	}
	klog.FromContext(ctx).Info("Lowering --v: higher levels add only the bodies of Kubernetes requests, "+
		"which hold tokens", "v", maxVerbosity)
	return flags.Set("v", strconv.Itoa(maxVerbosity))
}
