package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/moorline/moorline/pkg/cli/status"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status [service|pvc|pv|node|instancegroup [NAME]]",
		Short: "Show an object and the cloud resources behind it",
		Long: "With a name, show the object, the tree of cloud resources behind it, and why it is not healthy.\n" +
			"With none, show one line for each object, in all namespaces unless -n is given.\n" +
			"A PersistentVolume can also be named by its Cinder ID.\n" +
			"The exit code is 2 if anything shown is not healthy.",
		Example:           "  kubectl openstack status service web -n shop\n  kubectl openstack status pvc",
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: a.completeObject(status.Kinds()...),
		RunE: func(command *cobra.Command, args []string) error {
			query, err := a.statusQuery(args)
			if err != nil {
				return err
			}
			s, err := a.connect(command.Context())
			if err != nil {
				return err
			}
			report, err := status.Run(command.Context(), s, query)
			if err != nil {
				return err
			}
			render := func(p page, report status.Report) { renderOverview(p, report, query.Kind == status.Volume) }
			if query.Name != "" {
				render = renderTree
			}
			return cmp.Or(show(a, report, render), findings(!report.Healthy()))
		},
	}
}

func (a *app) statusQuery(args []string) (query status.Query, err error) {
	query.Namespace = a.overrides.Context.Namespace
	if len(args) == 1 {
		args = strings.SplitN(args[0], "/", 2)
	}
	if len(args) > 0 {
		if query.Kind, err = status.ParseKind(args[0]); err != nil {
			return query, err
		}
	}
	if len(args) > 1 {
		query.Name = args[1]
		query.Namespace, err = a.namespace()
	}
	return query, err
}

func (a *app) completeObject(kinds ...status.Kind) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) (choices []string, _ cobra.ShellCompDirective) {
		switch len(args) {
		case 0:
			for _, kind := range kinds {
				choices = append(choices, string(kind))
			}
		case 1:
			kind, kindErr := status.ParseKind(args[0])
			kube, kubeErr := a.kube()
			namespace, namespaceErr := a.namespace()
			if cmp.Or(kindErr, kubeErr, namespaceErr) == nil {
				choices = status.Names(command.Context(), kube, kind, namespace)
			}
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

func renderOverview(p page, report status.Report, withIDs bool) {
	if len(report.Objects) == 0 {
		p.line("Nothing found.")
		return
	}
	row := func(kind, name, id string, rest ...string) {
		if withIDs {
			rest = append([]string{id}, rest...)
		}
		p.row(append([]string{kind, name}, rest...)...)
	}
	row("KIND", "NAME", "CINDER ID", "HEALTH", "STATE", "WHY")
	for _, object := range report.Objects {
		row(object.Kind, object.Name, object.ID, string(object.Health), object.State,
			strings.Join(object.Why[:min(1, len(object.Why))], ""))
	}
}

func renderTree(p page, report status.Report) {
	for _, object := range report.Objects {
		p.row("RESOURCE", "HEALTH", "STATE", "ID")
		renderResource(p, object.Resource, "", "")
		for i, reason := range object.Why {
			if i == 0 {
				p.row()
				p.line("Why:")
			}
			p.line("  - %s", reason)
		}
	}
}

// fewLeaves is how many like resources are listed before the healthy ones become one line.
const fewLeaves = 5

func renderResource(p page, resource status.Resource, branch, indent string) {
	p.row(branch+strings.TrimSpace(resource.Kind+" "+resource.Name), string(resource.Health),
		resource.State, resource.ID)
	children := folded(resource.Children)
	for i, child := range children {
		if i == len(children)-1 {
			renderResource(p, child, indent+"└─ ", indent+"   ")
		} else {
			renderResource(p, child, indent+"├─ ", indent+"│  ")
		}
	}
}

// folded keeps the pools of a large cluster on one screen.
func folded(children []status.Resource) []status.Resource {
	var kept []status.Resource
	for i, child := range children {
		alike := func(other status.Resource) bool {
			return other.Kind == child.Kind && other.Health == child.Health && other.State == child.State &&
				len(other.Children) == 0
		}
		group := slices.DeleteFunc(slices.Clone(children), func(other status.Resource) bool { return !alike(other) })
		switch {
		case len(group) <= fewLeaves || !alike(child):
			kept = append(kept, child)
		case slices.IndexFunc(children, alike) == i:
			child.Name, child.ID = fmt.Sprintf("%s and %d more", child.Name, len(group)-1), ""
			kept = append(kept, child)
		}
	}
	return kept
}
