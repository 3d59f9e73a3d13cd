// Package deploy tests what ships beside the programs: charts, manifests, alert rules,
// dashboards and the examples in the manual.
package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/golden"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

const (
	root    = "../../"
	manager = framework.ManagerChart
	cinder  = framework.CinderChart

	// ownSecret is the least that the controller manager's chart must be told.
	ownSecret = "secret: {create: false}\n"
)

// A template cannot read values.yaml, nor a file of the other chart.
func TestGeneratedChartFiles(t *testing.T) {
	for _, chart := range []string{manager, cinder} {
		defaults, err := yaml.YAMLToJSON([]byte(read(t, root+"charts/"+chart+"/values.yaml")))
		check(t, err)
		golden.Check(t, root+"charts/"+chart+"/files/defaults.json", string(defaults)+"\n")
	}
	const shared = "/templates/_values.tpl"
	golden.Check(t, root+"charts/"+cinder+shared, read(t, root+"charts/"+manager+shared))
}

func TestGeneratedManifests(t *testing.T) {
	for _, chart := range []string{manager, cinder} {
		rendered, err := helmTemplate(t, chart, read(t, root+"manifests/values/"+chart+".yaml"))
		check(t, err)
		// Helm's releases differ in the blank lines between objects.
		rendered = strings.ReplaceAll(rendered, "\n\n", "\n")
		golden.Check(t, root+"manifests/"+chart+".yaml",
			"# Generated from charts/"+chart+" by `make generate`.\n"+rendered+"\n")
	}
}

// A chart cannot read a file outside its folder, so it has a copy.
func TestGeneratedChartCRD(t *testing.T) {
	golden.Check(t, root+"charts/"+manager+"/files/instance-group-crd.yaml",
		read(t, root+"manifests/instance-groups/crd.yaml"))
}

func helmTemplate(t *testing.T, chart, values string, flags ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tool(t, toolbox.Helm), "template", chart, root+"charts/"+chart,
		"--namespace=kube-system", "--kube-version=1.34.0", "--values=-")
	cmd.Args = append(cmd.Args, flags...)
	cmd.Stdin, cmd.Env = strings.NewReader(values), []string{"HOME=" + t.TempDir()}
	return toolbox.Output(cmd)
}

// release is a rendered chart.
type release []*unstructured.Unstructured

func render(t *testing.T, chart, values string, flags ...string) release {
	t.Helper()
	rendered, err := helmTemplate(t, chart, values, flags...)
	check(t, err)
	objects, err := controlplane.Decode(rendered)
	check(t, err)
	return objects
}

// all returns the release's objects of one kind.
func all[Object any](t *testing.T, r release, kind string) []Object {
	t.Helper()
	var found []Object
	for _, object := range r {
		if object.GetKind() == kind {
			var typed Object
			check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed))
			found = append(found, typed)
		}
	}
	return found
}

func only[Object any](t *testing.T, r release, kind string) Object {
	t.Helper()
	found := all[Object](t, r, kind)
	if len(found) != 1 {
		t.Fatalf("the release has %d objects of kind %s, want 1", len(found), kind)
	}
	return found[0]
}

// pod returns the pod of the release's DaemonSet or Deployment, which have it in the same place.
func (r release) pod(t *testing.T, kind string) corev1.PodSpec {
	t.Helper()
	return only[appsv1.Deployment](t, r, kind).Spec.Template.Spec
}

func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := toolbox.Find(t.Context(), name)
	check(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
