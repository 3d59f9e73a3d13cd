package deploy

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

// example is a fenced block in a page.
type example struct {
	place, language, text string
}

func examplesIn(t *testing.T, page string) []example {
	t.Helper()
	text := read(t, root+page)
	var found []example
	for _, at := range regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$").FindAllStringSubmatchIndex(text, -1) {
		indent := regexp.MustCompile("(?m)^" + text[at[2]:at[3]])
		found = append(found, example{
			place:    fmt.Sprintf("%s:%d", filepath.Base(page), strings.Count(text[:at[0]], "\n")+1),
			language: text[at[4]:at[5]],
			text:     indent.ReplaceAllString(text[at[6]:at[7]], ""),
		})
	}
	return found
}

// heading returns the comment on an example's first line: a file name, or "values of CHART".
func (e example) heading() string {
	line, _, _ := strings.Cut(e.text, "\n")
	if heading, isComment := strings.CutPrefix(line, "# "); isComment {
		return heading
	}
	return ""
}

// applyExamples gives every YAML and INI example in the manual to what it is meant for.
func applyExamples(t *testing.T, c *controlplane.Cluster) {
	check(t, c.InstallSnapshotCRDs(t.Context()))
	check(t, c.Apply(t.Context(), "", read(t, root+"manifests/instance-groups/crd.yaml")))
	check(t, c.Apply(t.Context(), "", read(t, "testdata/prometheus-operator.yaml")))
	pages, err := fs.Glob(os.DirFS(root), "docs/*.md")
	check(t, err)
	topPages, err := fs.Glob(os.DirFS(root), "*.md")
	check(t, err)
	for _, page := range append(pages, topPages...) {
		for _, e := range examplesIn(t, page) {
			switch e.language {
			case "ini":
				t.Run(e.place, func(t *testing.T) { loadExample(t, "cloud.conf", e.text) })
			case "yaml", "yml":
				t.Run(e.place, func(t *testing.T) { applyYAML(t, c, e) })
			}
		}
	}
}

func applyYAML(t *testing.T, c *controlplane.Cluster, e example) {
	chart, isValues := strings.CutPrefix(e.heading(), "values of ")
	switch {
	case isValues:
		rendered, err := helmTemplate(t, chart, e.text)
		check(t, err)
		check(t, c.Validate(t.Context(), rendered))
		for _, secret := range all[corev1.Secret](t, render(t, chart, e.text), "Secret") {
			loadSecret(t, secret)
		}
	case strings.Contains("\n"+e.text, "\nclouds:"):
		loadExample(t, "clouds.yaml", e.text)
	case strings.Contains(e.text, "kind: Kustomization"):
		dir := workspace(t)
		write(t, dir, "kustomization.yaml", e.text)
		rendered, err := c.Kubectl(t.Context(), "kustomize", dir)
		check(t, err)
		if strings.Contains(rendered, "ghcr.io/moorline") {
			t.Error("an image was not replaced")
		}
		check(t, c.Validate(t.Context(), rendered))
	default:
		check(t, c.Validate(t.Context(), e.text))
	}
}

const exampleClouds = `clouds:
  production:
    auth: {auth_url: "https://keystone.example.com/v3", application_credential_id: a, application_credential_secret: b}
`

// loadExample wants no error and no warning, and a whole login in each [Global] section.
func loadExample(t *testing.T, name, text string) {
	t.Helper()
	source := config.Source{
		Paths:  []string{name},
		Getenv: func(string) string { return "" },
		Open: func(path string) (io.ReadCloser, error) {
			switch {
			case path == name:
				return io.NopCloser(strings.NewReader(text)), nil
			case filepath.Base(path) == "clouds.yaml":
				return io.NopCloser(strings.NewReader(exampleClouds)), nil
			}
			return nil, fs.ErrNotExist
		},
	}
	for _, header := range regexp.MustCompile(`(?m)^(?:\[Global(?: "(.*)")?\]|clouds:)`).FindAllStringSubmatch(text,
		-1) {
		source.Clouds = append(source.Clouds, header[1])
	}
	if _, warnings, err := source.Load(); err != nil || len(warnings) > 0 {
		t.Errorf("got error %v and warnings %v", err, warnings)
	}
}

// workspace is a folder outside the checkout with what a release archive has for deploying.
func workspace(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, folder := range []string{"charts", "manifests"} {
		check(t, os.CopyFS(filepath.Join(dir, folder), os.DirFS(root+folder)))
	}
	return dir
}
