package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/moorline/moorline/pkg/cli/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the configuration, the login and the cloud",
		Long: "Check the configuration, the workloads, the login, networks, quotas, zones, " +
			"Nodes and StorageClasses.\n" +
			"The exit code is 2 if a finding is an error. With --cloud-config and no kubeconfig, " +
			"only the cloud is checked.",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			kube, err := a.kube()
			if err != nil && (!errors.Is(err, errNoCluster) || len(a.options.ConfigPaths) == 0) {
				return err
			}
			s, err := a.find(command.Context(), kube)
			if err != nil {
				return err
			}
			report := doctor.Run(command.Context(), s)
			return cmp.Or(show(a, report, renderDoctor), findings(report.Failed()))
		},
	}
}

func renderDoctor(p page, report doctor.Report) {
	p.row("RESULT", "CHECK", "FINDING")
	for _, finding := range report.Findings {
		p.row(string(finding.Level), finding.Check, finding.Message)
		if finding.Fix != "" {
			p.row("", "", "Fix: "+finding.Fix)
		}
	}
}
