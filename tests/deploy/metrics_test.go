package deploy

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/golden"
)

type metric struct {
	name, kind, help string
	labels           []string
}

// declaredMetrics reads the source, because a running program shows a metric with labels only
// once it has used it.
func declaredMetrics(t *testing.T) []metric {
	t.Helper()
	var found []metric
	check(t, filepath.WalkDir(root+"pkg", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if m, ok := metricIn(node); ok {
				found = append(found, m)
			}
		}
		return nil
	}))
	slices.SortFunc(found, func(a, b metric) int { return strings.Compare(a.name, b.name) })
	return found
}

// metricIn recognises a call such as metrics.NewCounterVec(&metrics.CounterOpts{...}, []string{...}).
func metricIn(node ast.Node) (m metric, ok bool) {
	call, isCall := node.(*ast.CallExpr)
	if !isCall || len(call.Args) == 0 {
		return m, false
	}
	kind, isMetric := strings.CutPrefix(types.ExprString(call.Fun), "metrics.New")
	if !isMetric {
		return m, false
	}
	if kind == "Desc" {
		// A collector's metric: NewDesc(name, help, labels, ...). All of ours are gauges.
		m.name, m.help = strings.Join(stringsIn(call.Args[0]), ""), strings.Join(stringsIn(call.Args[1]), "")
		m.kind, m.labels = "gauge", stringsIn(definitionOf(call.Args[2]))
		return m, true
	}
	m.kind = strings.ToLower(strings.TrimSuffix(kind, "Vec"))
	for node := range ast.Preorder(call.Args[0]) {
		if field, isField := node.(*ast.KeyValueExpr); isField {
			switch text := strings.Join(stringsIn(field.Value), ""); types.ExprString(field.Key) {
			case "Name":
				m.name = text
			case "Help":
				m.help = text
			}
		}
	}
	if len(call.Args) > 1 {
		m.labels = stringsIn(call.Args[1])
	}
	return m, m.name != ""
}

// definitionOf follows a variable to the value that it was declared with.
func definitionOf(expression ast.Expr) ast.Expr {
	if name, isName := expression.(*ast.Ident); isName && name.Obj != nil {
		if declaration, isAssigned := name.Obj.Decl.(*ast.AssignStmt); isAssigned {
			return declaration.Rhs[0]
		}
	}
	return expression
}

func stringsIn(expression ast.Expr) []string {
	var texts []string
	for node := range ast.Preorder(expression) {
		if literal, ok := node.(*ast.BasicLit); ok {
			if text, err := strconv.Unquote(literal.Value); err == nil {
				texts = append(texts, text)
			}
		}
	}
	return texts
}

func TestGeneratedMetricsTable(t *testing.T) {
	const path, marker = root + "docs/monitoring.md", "`make generate`. -->\n"
	prose, _, _ := strings.Cut(read(t, path), marker)
	var page strings.Builder
	page.WriteString(prose + marker + "\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, m := range declaredMetrics(t) {
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", m.name, m.kind, strings.Join(m.labels, ", "), m.help)
	}
	golden.Check(t, path, page.String())
}
