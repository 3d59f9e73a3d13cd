// Package ccm assembles the cloud controller manager: the framework's command, our cloud
// provider, and our controllers in place of the framework's where those fall short.
package ccm

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"

	"github.com/moorline/moorline/pkg/version"
)

const (
	programName = "openstack-cloud-controller-manager"

	// The framework's 20 and 30 would spend minutes on the patches of a few hundred Services.
	defaultKubeQPS   = 50
	defaultKubeBurst = 100
)

// NewCommand returns the program, which runs until ctx ends.
func NewCommand(ctx context.Context) (*cobra.Command, error) {
	framework, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, fmt.Errorf("setting up flags: %w", err)
	}
	own := newFlags(framework)
	framework.Generic.ClientConnection.QPS = defaultKubeQPS
	framework.Generic.ClientConnection.Burst = defaultKubeBurst

	cloud := &provider{}
	initialize := func(manager *appconfig.CompletedConfig) cloudprovider.Interface {
		cloud.attach(ctx, manager)
		return cloud
	}
	constructors, aliases := cloud.controllers()
	command := app.NewCloudControllerManagerCommand(framework, initialize, constructors, aliases,
		own.sets(), ctx.Done())
	command.Use = programName
	command.Long = "Ties a Kubernetes cluster to an OpenStack cloud: Nodes, load balancers and routes."

	gates := command.Flags().Lookup("feature-gates")
	gates.Value = tolerantGates{Value: gates.Value, known: utilfeature.DefaultMutableFeatureGate.GetAll()}

	// The configuration is read before the framework calls the API server, so that a mistake
	// in it is the first thing reported.
	command.PreRunE = func(*cobra.Command, []string) error {
		if command.Flags().Lookup("version").Value.String() != "false" {
			command.RunE = printVersion
			return nil
		}
		if err := limitVerbosity(ctx, command.Flags()); err != nil {
			return err
		}
		if err := own.complete(); err != nil {
			return err
		}
		return cloud.load(ctx, own)
	}
	return command, nil
}

// printVersion replaces the framework's answer, which is the version of Kubernetes.
func printVersion(command *cobra.Command, _ []string) error {
	_, err := fmt.Fprintln(command.OutOrStdout(), programName, version.String())
	return err
}
