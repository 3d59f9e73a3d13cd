package deploy

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/golden"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

func TestGeneratedCRDAndDeepCopies(t *testing.T) {
	for generator, path := range map[string]string{
		"crd": "manifests/instance-groups/crd.yaml", "object": "pkg/apis/v1alpha1/zz_generated.deepcopy.go",
	} {
		cmd := exec.CommandContext(t.Context(), tool(t, toolbox.ControllerGen), generator, "paths=./pkg/apis/...",
			"output:stdout")
		cmd.Dir = root
		content, err := toolbox.Output(cmd)
		if err != nil {
			t.Fatal(err)
		}
		golden.Check(t, root+path, strings.TrimPrefix(content, "---\n")+"\n")
	}
}
