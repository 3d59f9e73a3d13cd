package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/cli/plan"
)

func (a *app) planCommand() *cobra.Command {
	var file string
	command := &cobra.Command{
		Use:   "plan [-f FILE]",
		Short: "Show the steps that the controller would take, and write nothing",
		Long: "Show the steps that the controller would take for each Service and InstanceGroup, and write nothing.\n" +
			"A step is seamless (no request fails), resets (open connections drop) or gap (a short outage or a " +
			"new address).\n" +
			"The exit code is 2 if there is a step to take, a Service that would be closed, an error,\n" +
			"or something that could not be checked.",
		Example:           "  kubectl openstack plan\n  kubectl openstack plan -f service.yaml",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			s, err := a.connect(ctx)
			if err != nil {
				return err
			}
			var proposal *plan.Proposal
			if file != "" {
				if proposal, err = a.propose(ctx, s.Kube, file); err != nil {
					return fmt.Errorf("-f %s: %w", file, err)
				}
			}
			if _, err := s.Cloud().Identity(ctx); err != nil {
				return err
			}
			report, err := plan.Run(ctx, s, proposal, a.overrides.Context.Namespace)
			if err != nil {
				return err
			}
			return cmp.Or(show(a, report, renderPlan), findings(!report.InSync()))
		},
	}
	command.Flags().StringVarP(&file, "filename", "f", "",
		"Plan for this manifest as if it were applied; - is standard input")
	return command
}

func (a *app) propose(ctx context.Context, kube *installation.Kube, file string) (*plan.Proposal, error) {
	namespace, err := a.namespace()
	if err != nil {
		return nil, err
	}
	if file == "-" {
		return plan.Propose(ctx, kube, a.In, namespace)
	}
	manifest, err := os.Open(file) //nolint:gosec // The user named it on the command line.
	if err != nil {
		return nil, err
	}
	defer manifest.Close()
	return plan.Propose(ctx, kube, manifest, namespace)
}

func renderPlan(p page, report plan.Report) {
	steps, unchanged := map[model.Class]int{}, 0
	var closed []string
	for _, object := range report.Objects {
		if object.Unchanged() {
			unchanged++
			if len(object.Notes) == 0 {
				continue
			}
		}
		p.line("%s %s", object.Kind, object.Name)
		for _, step := range object.Steps {
			steps[step.Class]++
			p.row("  "+string(step.Class), step.Summary)
		}
		for _, note := range object.Notes {
			p.row("  note", note)
		}
		for _, what := range object.Unchecked {
			p.row("  unchecked", what)
		}
		if object.Closed != "" {
			closed = append(closed, object.Name)
			p.row("  closed", object.Closed)
		}
		for problem := range strings.Lines(object.Error) {
			p.row("  error", problem)
		}
		p.row()
	}
	p.line("Steps: %d seamless, %d resets, %d gap. Unchanged: %d of %d objects.",
		steps[model.Seamless], steps[model.Resets], steps[model.Gap], unchanged, len(report.Objects))
	if len(closed) > 0 {
		p.line("Services that would be closed to all clients: %s.", strings.Join(closed, ", "))
	}
}
