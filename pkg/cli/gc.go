package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/cli/gc"
	"github.com/moorline/moorline/pkg/cli/installation"
)

type gcFlags struct {
	clusterID   string
	delete, yes bool
}

func (a *app) gcCommand() *cobra.Command {
	var flags gcFlags
	command := &cobra.Command{
		Use:   "gc",
		Short: "List, and on request delete, what the cluster left in the cloud",
		Long: "List what carries this cluster's mark and has no owner. With --delete, " +
			"delete it after a confirmation.\n" +
			"What is unmarked, named by any Service, kept on purpose or younger than ten minutes is never deleted,\n" +
			"and neither is a volume, a snapshot or a backup. The exit code is 2 if there is something to delete,\n" +
			"or something that could not be checked.",
		Example: "  kubectl openstack gc\n  kubectl openstack gc --cloud-config clouds.yaml " +
			"--cluster-id ID --delete",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if flags.yes && !flags.delete {
				return errors.New("--yes needs --delete")
			}
			if a.overrides.Context.Namespace != "" {
				return errors.New("gc covers the whole cluster: leave out --namespace")
			}
			return a.collect(command.Context(), flags)
		},
	}
	command.Flags().StringVar(&flags.clusterID, "cluster-id", "",
		"The ID of a cluster that is gone: the UID that its Service default/kubernetes had")
	command.Flags().BoolVar(&flags.delete, "delete", false, "Delete what is listed and not kept")
	command.Flags().BoolVar(&flags.yes, "yes", false, "Do not ask for confirmation")
	return command
}

func (a *app) collect(ctx context.Context, flags gcFlags) error {
	s, err := a.findForGC(ctx, flags)
	if err != nil {
		return err
	}
	scope := gc.Scope{ClusterID: cmp.Or(flags.clusterID, s.Cluster.ID)}
	scope.Volumes = scope.ClusterID == s.Cluster.ID || a.options.ClusterName != ""
	scope.Certain = scope.Volumes && !s.VolumeClusterGuessed
	report, err := gc.Find(ctx, s, scope)
	switch {
	case err != nil:
		return err
	case scope.ClusterID == "":
		return fmt.Errorf("no cluster answers, so give --cluster-id; the marks in this project name: %s",
			report.Clusters())
	case !flags.delete || report.Deletable() == 0:
		return cmp.Or(show(a, report, renderOrphans), findings(report.Deletable()+len(report.Unchecked) > 0))
	}
	// The list and the question are for the person, so standard output holds only the result.
	person := &app{Environment: Environment{Out: a.Err}, output: table}
	if !flags.yes {
		a.endProgress()
		if err := show(person, report, renderOrphans); err != nil {
			return err
		}
		if err := a.confirm(ctx, report, scope.ClusterID == s.Cluster.ID); err != nil {
			return err
		}
	}
	done := 0
	result, err := gc.Delete(ctx, s, scope, report, func(orphan gc.Orphan) {
		done++
		a.endProgress()
		fmt.Fprintf(a.Err, "[%d/%d] %s %s\n", done, report.Deletable(), orphan.Kind, printable(orphan.ID))
	})
	return cmp.Or(errors.Join(err, show(a, result, renderOrphans)), findings(len(result.Unchecked) > 0))
}

// findForGC does without a cluster only if there is none to dial. One that answers with an
// error is alive, and its Services may own or name anything.
func (a *app) findForGC(ctx context.Context, flags gcFlags) (*installation.Installation, error) {
	kube, err := a.kube()
	var s *installation.Installation
	if err == nil {
		s, err = a.find(ctx, kube)
	}
	dial, isNetwork := errors.AsType[*net.OpError](err)
	unreachable := isNetwork && dial.Op == "dial"
	if len(a.options.ConfigPaths) > 0 && (unreachable || errors.Is(err, errNoCluster)) {
		if unreachable && flags.clusterID != "" {
			fmt.Fprintf(a.Err, "Going on without a cluster: %v\n", dial)
		}
		s, err = a.find(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	return s, cmp.Or(s.Manager.Err, s.Driver.Err)
}

func (a *app) confirm(ctx context.Context, report gc.Report, ownersKnown bool) error {
	expected := "yes"
	if !ownersKnown {
		expected = report.ClusterID
		fmt.Fprintf(a.Err, "\nCluster %s was not asked. If it still runs, this deletes its load balancers "+
			"and servers.\n", report.ClusterID)
	}
	fmt.Fprintf(a.Err, "\nTo delete these %d for good, type %s: ", report.Deletable(), expected)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n')
		answer <- strings.TrimSpace(line)
	}()
	select {
	case typed := <-answer:
		fmt.Fprintln(a.Err)
		if typed == expected {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("not confirmed, so nothing was deleted; a script can give --yes")
}

func renderOrphans(p page, report gc.Report) {
	switch {
	case len(report.Orphans) > 0:
		p.row("KIND", "ID", "NAME", "OWNER", "AGE", "VERDICT")
	case len(report.Unchecked) > 0:
		p.line("Cluster %s has left no load balancer, floating IP, security group or server.", report.ClusterID)
	default:
		p.line("Cluster %s has left nothing behind.", report.ClusterID)
	}
	for _, orphan := range report.Orphans {
		age, verdict := "-", "goes with --delete"
		if !orphan.Created.IsZero() {
			age = duration.HumanDuration(max(0, time.Since(orphan.Created)))
		}
		switch {
		case orphan.Deleted:
			verdict = "deleted"
		case orphan.Error != "":
			verdict = "failed"
		case orphan.Kept != "":
			verdict = "kept: " + orphan.Kept
		}
		p.row(orphan.Kind, orphan.ID, cmp.Or(orphan.Name, "-"), cmp.Or(orphan.Owner, "-"), age, verdict)
	}
	for _, unchecked := range report.Unchecked {
		p.row()
		p.line("Not checked: %s.", unchecked)
	}
	if len(report.OtherClusters) > 0 {
		p.row()
		p.line("Other clusters with marks in this project: %s", report.Clusters())
	}
}
