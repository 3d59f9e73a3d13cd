package deploy

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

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

// heading returns the comment on an example's first line: a file name, "values of CHART" or
// "settings of PROGRAM".
func (e example) heading() string {
	line, _, _ := strings.Cut(e.text, "\n")
	if heading, isComment := strings.CutPrefix(line, "# "); isComment {
		return heading
	}
	return ""
}

func allExamples(t *testing.T) []example {
	t.Helper()
	var found []example
	for _, pattern := range []string{"docs/*.md", "*.md"} {
		pages, err := fs.Glob(os.DirFS(root), pattern)
		check(t, err)
		for _, page := range pages {
			found = append(found, examplesIn(t, page)...)
		}
	}
	return found
}

// applyExamples gives every YAML and INI example in the manual to what it is meant for.
func applyExamples(t *testing.T, c *controlplane.Cluster) {
	check(t, c.Apply(t.Context(), "", read(t, root+"manifests/instance-groups/crd.yaml")))
	check(t, c.Apply(t.Context(), "", userDataNamespace))
	for _, namespace := range []string{"ingress", "mail"} {
		check(t, c.Apply(t.Context(), "", "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+namespace+"}"))
	}
	for _, e := range allExamples(t) {
		switch e.language {
		case "ini":
			t.Run(e.place, func(t *testing.T) { loadExample(t, "cloud.conf", e.text) })
		case "yaml", "yml":
			t.Run(e.place, func(t *testing.T) { applyYAML(t, c, e) })
		}
	}
}

func applyYAML(t *testing.T, c *controlplane.Cluster, e example) {
	switch {
	case strings.HasPrefix(e.heading(), "values of "):
		// installAsTheManualSays upgrades a release with these.
	case strings.HasPrefix(e.heading(), "settings of "):
		// These are for another project's program.
		check(t, yaml.UnmarshalStrict([]byte(e.text), new(json.RawMessage)))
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
