package framework

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// Launch says how a program differs from the installed one.
type Launch struct {
	// Config is added to its cloud.conf: see WriteConfig.
	Config string
	// ConfigPath is a cloud.conf to use as it is. Start from ConfigText.
	ConfigPath string
	// Args take the place of installed flags of the same name.
	Args []string
	Env  []string
	// Kubeconfig replaces the installed ServiceAccount.
	Kubeconfig string
	// NoWait returns at once, not when the program serves.
	NoWait bool
}

// Program is one of our programs, running.
type Program struct {
	*controlplane.Process
	ConfigPath string
	// URL is where it serves /healthz and /metrics.
	URL string
}

// Get fetches a path such as /metrics from the program. Any status but 200 is an error.
func (p *Program) Get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	if err != nil {
		return "", err
	}
	// The program is on loopback and makes up its certificate at each start.
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	}
	reply, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, reply.Status, body)
	}
	return string(body), err
}

// StartManager starts the cloud controller manager. Several may run: they elect a leader.
func (s *Framework) StartManager(launch Launch) *Program {
	s.t.Helper()
	s.freeLease()
	container := s.installed(toolbox.ControllerManager, "")
	kubeconfig, conf, port := s.kubeconfig(launch, container), s.configPath(launch), s.freePort()
	args := withFlags(container.args,
		"--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig,
		"--authorization-always-allow-paths=/healthz,/metrics", "--bind-address=127.0.0.1", "--secure-port="+port,
		"--cloud-config="+conf, "--cluster-name="+s.ClusterName)
	return s.launch(toolbox.ControllerManager, args, launch,
		&Program{ConfigPath: conf, URL: "https://127.0.0.1:" + port})
}

// freeLease saves a restarted controller manager the wait for its dead predecessor's lease.
func (s *Framework) freeLease() {
	s.t.Helper()
	s.mu.Lock()
	running := slices.ContainsFunc(s.programs, func(p *controlplane.Process) bool {
		return p.Name == toolbox.ControllerManager && p.State() == nil
	})
	s.mu.Unlock()
	if running {
		return
	}
	err := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(s.t.Context(), "cloud-controller-manager",
		metav1.DeleteOptions{})
	if !apierrors.IsNotFound(err) {
		check(s.t, err)
	}
}

// Binary returns the path of one of our programs: see toolbox.Build.
func (s *Framework) Binary(name string) string {
	s.t.Helper()
	path, err := toolbox.Build(s.t.Context(), name)
	check(s.t, err)
	return path
}

func (s *Framework) launch(name string, args []string, launch Launch, program *Program) *Program {
	s.t.Helper()
	program.Process = s.Run(s.Binary(name), withFlags(args, launch.Args...), launch.Env...)
	if !launch.NoWait {
		s.await(program.Process, func(ctx context.Context) error {
			// Of the two paths, only this one is served by every compatible program.
			_, err := program.Get(ctx, "/metrics")
			return err
		})
	}
	return program
}

// Run starts any program for the length of the scenario.
func (s *Framework) Run(path string, args []string, env ...string) *controlplane.Process {
	s.t.Helper()
	process, err := controlplane.Run(controlplane.Command{Path: path, Args: args, Env: env, LogDir: s.Dir})
	check(s.t, err)
	s.track(process)
	return process
}

func (s *Framework) track(process *controlplane.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.programs = append(s.programs, process)
}

func (s *Framework) await(process *controlplane.Process, ready func(context.Context) error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	check(s.t, process.Await(ctx, func() error { return ready(ctx) }))
}

func (s *Framework) installed(container, unless string) installed {
	s.t.Helper()
	found, err := findContainer(s.t.Context(), s.Cluster, container, unless)
	check(s.t, err)
	return found
}

func (s *Framework) kubeconfig(launch Launch, container installed) string {
	s.t.Helper()
	if launch.Kubeconfig != "" {
		return launch.Kubeconfig
	}
	path, err := s.KubeconfigFor(s.t.Context(), metav1.NamespaceSystem, container.account)
	check(s.t, err)
	return path
}

func (s *Framework) configPath(launch Launch) string {
	s.t.Helper()
	if launch.ConfigPath != "" {
		return launch.ConfigPath
	}
	return s.WriteConfig(launch.Config)
}

func (s *Framework) freePort() string {
	s.t.Helper()
	ports, err := controlplane.FreePorts(1)
	check(s.t, err)
	return fmt.Sprint(ports[0])
}

// withFlags adds flags to args, and drops earlier ones of the same names.
func withFlags(args []string, flags ...string) []string {
	name := func(flag string) string {
		before, _, _ := strings.Cut(flag, "=")
		return strings.TrimLeft(before, "-")
	}
	kept := slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return name(flag) == name(arg) })
	})
	return append(kept, flags...)
}
