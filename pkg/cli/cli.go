// Package cli is the command line of kubectl openstack: flags, output and exit codes. Each
// command's work is in a package of its own.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/version"
)

// The exit codes.
const (
	exitClean    = 0
	exitFailure  = 1
	exitFindings = 2
)

// errFindings ends a command that did its work and found something that needs attention.
var errFindings = errors.New("findings")

// Environment is what the commands use of the process.
type Environment struct {
	In       io.Reader
	Out, Err io.Writer
	// Kube and Transport, if set, replace the kubeconfig and the network to the cloud.
	Kube      *installation.Kube
	Transport http.RoundTripper
}

// app holds the flags that all commands share.
type app struct {
	Environment
	options    installation.Options
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	output     format
}

// Run takes the program's name and arguments, and returns its exit code.
func Run(ctx context.Context, argv []string, env Environment) int {
	args := argv[1:]
	// kubectl asks a program of this name for a plugin's completions.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	a := &app{Environment: env, output: table}
	root := a.command()
	root.SetArgs(args)
	root.SetOut(env.Out)
	root.SetErr(env.Err)
	switch err := root.ExecuteContext(klog.NewContext(ctx, logr.Discard())); {
	case err == nil:
		return exitClean
	case errors.Is(err, errFindings):
		return exitFindings
	default:
		a.endProgress()
		for line := range strings.Lines("Error: " + err.Error()) {
			fmt.Fprintln(env.Err, printable(strings.TrimSuffix(line, "\n")))
		}
		return exitFailure
	}
}

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-openstack",
		Short: "Check, show and tidy what a cluster has in OpenStack",
		Long: "Check, show and tidy what a cluster has in OpenStack.\n\n" +
			"The cloud's credentials and the cluster's name come from the installed controller manager.\n" +
			"The exit code is 0 if all is well, 2 if something needs attention, and 1 if the command failed.",
		Version:       version.String(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl openstack"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "Path of the kubeconfig file")
	flags.StringVar(&a.overrides.CurrentContext, "context", "", "The kubeconfig context to use")
	flags.StringVarP(&a.overrides.Context.Namespace, "namespace", "n", "", "Namespace of the Services and claims")
	flags.StringVar(&a.overrides.Timeout, "request-timeout", "1m", "Limit for one request to Kubernetes")
	flags.VarP(&a.output, "output", "o", "Output format: table or json")
	flags.StringVar(&a.options.Namespace, "controller-namespace", metav1.NamespaceSystem,
		"Where the controller manager and the CSI driver are installed")
	flags.StringSliceVar(&a.options.ConfigPaths, "cloud-config", nil,
		"A local cloud.conf or clouds.yaml, in place of the installed one")
	flags.StringVar(&a.options.Secret, "cloud-secret", "",
		"A Secret with the key cloud.conf, in place of the installed one")
	flags.StringToStringVar(&a.options.PodFiles, "pod-file", nil,
		"PATH=FILE: a local copy of a file that the pod gets from its host, such as ca-file")
	flags.StringVar(&a.options.ClusterName, "cluster-name", "",
		"The cluster's name, in place of the installed --cluster-name and --cluster")
	root.MarkFlagsMutuallyExclusive("cloud-config", "cloud-secret")
	cobra.CheckErr(root.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{string(table), string(asJSON)}, cobra.ShellCompDirectiveNoFileComp)))
	root.AddCommand(a.doctorCommand(), a.statusCommand(), a.planCommand(), a.gcCommand(), a.retryCommand())
	return root
}

func (a *app) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &a.overrides)
}

// errNoCluster means that there is no kubeconfig, as opposed to one that does not work.
var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG or give --kubeconfig")

func (a *app) kube() (*installation.Kube, error) {
	if a.Kube != nil {
		return a.Kube, nil
	}
	config, err := a.clientConfig().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 50, 100
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	untyped, err := dynamic.NewForConfig(config)
	return &installation.Kube{Interface: typed, Dynamic: untyped}, err
}

// namespace is the one that kubectl would use.
func (a *app) namespace() (string, error) {
	if a.overrides.Context.Namespace != "" {
		return a.overrides.Context.Namespace, nil
	}
	namespace, _, err := a.clientConfig().Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return metav1.NamespaceDefault, nil
	}
	return namespace, err
}

// find takes a nil kube to mean that no cluster is asked.
func (a *app) find(ctx context.Context, kube *installation.Kube) (*installation.Installation, error) {
	a.options.Transport, a.options.Progress = a.Transport, a.progress
	return installation.Find(ctx, kube, a.options)
}

// connect returns an installation with a cluster and a usable configuration.
func (a *app) connect(ctx context.Context) (*installation.Installation, error) {
	kube, err := a.kube()
	if err != nil {
		return nil, err
	}
	s, err := a.find(ctx, kube)
	if err != nil {
		return nil, err
	}
	return s, s.Manager.Err
}

func findings(found bool) error {
	if found {
		return errFindings
	}
	return nil
}
