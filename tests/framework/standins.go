package framework

import (
	"os/exec"
	"path/filepath"

	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// StartStandIn starts the stand-in for csi-attacher or csi-resizer, with that sidecar's installed
// flags and account.
func (s *Framework) StartStandIn(name string, controller *Plugin) *controlplane.Process {
	s.t.Helper()
	path := filepath.Join(s.Dir, name)
	_, err := toolbox.Output(exec.CommandContext(s.t.Context(), "go", "build", "-ldflags=-s -w", "-o", path,
		"github.com/moorline/moorline/tests/framework/standin"))
	check(s.t, err)
	container := s.installed(name, "")
	return s.Run(path, withFlags(container.args, "--csi-address="+controller.Socket,
		"--kubeconfig="+s.kubeconfig(Launch{}, container)))
}
