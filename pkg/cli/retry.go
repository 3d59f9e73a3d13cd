package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/status"
)

func (a *app) retryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retry service|instancegroup NAME",
		Short: "Have the controller try a failed object again now",
		Long: "Have the controller try a Service or an InstanceGroup again now, without waiting for its back-off.\n" +
			"This sets the annotation " + annotation.Retry + " to the present time.",
		Example:           "  kubectl openstack retry service web -n shop",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeObject(status.Service, status.InstanceGroup),
		RunE: func(command *cobra.Command, args []string) error {
			query, err := a.statusQuery(args)
			if err != nil {
				return err
			}
			if query.Name == "" || query.Kind != status.Service && query.Kind != status.InstanceGroup {
				return errors.New("name one service or instancegroup, as in: retry service web")
			}
			kube, err := a.kube()
			if err != nil {
				return err
			}
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`,
				annotation.Retry, time.Now().UTC().Format(time.RFC3339Nano))
			if _, err := query.Kind.Client(kube, query.Namespace).Patch(command.Context(), query.Name,
				types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.Out, "The controller tries %s %s again now.\n", query.Kind, printable(query.Name))
			return err
		},
	}
}
