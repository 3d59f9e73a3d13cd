package deploy

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

type rule struct {
	Alert  string `json:"alert,omitempty"`
	Record string `json:"record,omitempty"`
	Expr   string `json:"expr"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

func alertsFile(chart string) string { return root + "charts/" + chart + "/files/alerts.yaml" }

func alertRules(t *testing.T, chart string) []rule {
	t.Helper()
	var file ruleFile
	check(t, yaml.Unmarshal([]byte(read(t, alertsFile(chart))), &file))
	return file.Groups[0].Rules
}

// dashboardQueries returns them as recording rules, which promtool can parse.
func dashboardQueries(t *testing.T, chart string) []rule {
	t.Helper()
	var dashboard struct{ Panels []struct{ Targets []rule } }
	check(t, yaml.Unmarshal([]byte(read(t, root+"charts/"+chart+"/files/dashboard.json")), &dashboard))
	var queries []rule
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries,
				rule{Record: "panel", Expr: strings.ReplaceAll(target.Expr, "$__rate_interval", "5m")})
		}
	}
	return queries
}

func TestQueriesNameOnlyMetricsAndLabelsThatExist(t *testing.T) {
	labelsOf := map[string][]string{"up": {}}
	for _, m := range declaredMetrics(t) {
		if m.kind != "histogram" {
			labelsOf[m.name] = m.labels
			continue
		}
		labelsOf[m.name+"_count"], labelsOf[m.name+"_bucket"] = m.labels, append(m.labels, "le")
	}
	// Every selector names its job, so a metric is what stands before a brace.
	selector := regexp.MustCompile(`(\w+)\{job=`)
	label := regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"|by \((\w+)(?:, (\w+))?(?:, (\w+))?\)`)
	for _, r := range slices.Concat(alertRules(t, manager), alertRules(t, cinder), dashboardQueries(t, manager),
		dashboardQueries(t, cinder)) {
		selectors := selector.FindAllStringSubmatch(r.Expr, -1)
		if len(selectors) == 0 {
			t.Errorf("%q selects no job", r.Expr)
		}
		for _, match := range selectors {
			labels, exists := labelsOf[match[1]]
			if !exists {
				t.Errorf("there is no metric %s", match[1])
				continue
			}
			for _, used := range label.FindAllStringSubmatch(r.Expr, -1) {
				for _, name := range used[1:] {
					if name != "" && name != "job" && !slices.Contains(labels, name) {
						t.Errorf("%s has no label %s", match[1], name)
					}
				}
			}
		}
	}
}

func TestEveryAlertIsInTheManual(t *testing.T) {
	page := read(t, root+"docs/monitoring.md")
	for _, r := range append(alertRules(t, manager), alertRules(t, cinder)...) {
		if !strings.Contains(page, "`"+r.Alert+"`") {
			t.Errorf("docs/monitoring.md does not list %s", r.Alert)
		}
	}
}

func TestPromtoolAcceptsRulesAndQueries(t *testing.T) {
	promtool, err := toolbox.Find(t.Context(), toolbox.Promtool)
	if errors.Is(err, toolbox.ErrNoSource) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	check(t, err)
	queries := ruleFile{
		[]ruleGroup{{"dashboards", append(dashboardQueries(t, manager), dashboardQueries(t, cinder)...)}},
	}
	for _, args := range [][]string{
		{"check", "rules", alertsFile(manager), alertsFile(cinder)},
		{"check", "rules", "--lint=none", write(t, t.TempDir(), "queries.json", asJSON(t, queries))},
		{"test", "rules", "testdata/alerts.yaml"},
	} {
		_, err := toolbox.Output(exec.CommandContext(t.Context(), promtool, args...))
		check(t, err)
	}
}
