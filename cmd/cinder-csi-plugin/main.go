// Command cinder-csi-plugin is the CSI driver for Cinder volumes: the controller service, the
// node service, or both.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"

	"github.com/moorline/moorline/pkg/version"
)

func main() {
	os.Exit(cli.Run(newCommand()))
}

func newCommand() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:     "cinder-csi-plugin",
		Short:   "The CSI driver for OpenStack Cinder volumes",
		Version: version.String(),
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.validate(); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return run(ctx, &o)
		},
	}
	o.addFlags(command.Flags())
	return command
}
