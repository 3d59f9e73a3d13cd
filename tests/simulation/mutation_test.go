package simulation

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

//nolint:gochecknoglobals // It is a flag.
var withMutations = flag.Bool("mutations", false, "run TestChecksCanFail, which builds a broken copy of the product")

// mutation breaks the product by running a statement ahead of one function's body.
type mutation struct {
	name, folder, function, statement string
	caughtBy                          guarantee
	// only, if set, is a rare step without which a scenario cannot show it.
	only string
}

func mutations() []mutation {
	return []mutation{{
		name: "own every listener", folder: "ccm/loadbalancer/model", function: "OwnsListener", caughtBy: onlyOurs,
		statement: "return true",
	}, {
		name: "take an error for absence", folder: "ccm/instances", function: "InstanceExists",
		caughtBy: nothingLost, only: "outage",
		statement: `if id := provenServerID(node); id != "" { _, err := i.servers.Confirm(ctx, id, 0); ` +
			`return err == nil, nil }`,
	}, {
		name: "shrink without naming the Nodes", folder: "ccm/instancegroup/autoscaler", function: "remove",
		caughtBy: nothingLost, statement: "return", only: "autoscale",
	}, {
		name: "take a stopped server for gone", folder: "ccm/instances", function: "InstanceExists",
		caughtBy:  nothingLost,
		statement: `s, err := i.servers.Confirm(ctx, provenServerID(node), 0); return s.Status == "ACTIVE", err`,
	}, {
		name: "drop source ranges", folder: "ccm/loadbalancer/plan", function: "allowedCIDRs", caughtBy: neverOpen,
		statement: "return nil",
	}, {
		name: "leave the security group", folder: "ccm/loadbalancer/plan", function: "cleanUpAll", caughtBy: converges,
		statement: "return",
	}, {
		name: "forget an unbound address", folder: "ccm/loadbalancer/plan", function: "formerAddresses",
		caughtBy: addressStable, statement: "return nil",
	}, {
		name: "close the old way first", folder: "ccm/loadbalancer/plan", function: "cleanUpAll",
		caughtBy:  keepsServing,
		statement: "after = nil", only: "refused-edit",
	}, {
		name: "delete a server that is in a pool", folder: "ccm/instancegroup", function: "awaitPools",
		caughtBy: keepsServing, statement: "return nil", only: "autoscale",
	}, {
		name: "always start at the first pool", folder: "ccm/loadbalancer/plan", function: "ordered", caughtBy: keepsUp,
		statement: "return g.steps", only: "churn",
	}, {
		name: "give up on a refused restriction", folder: "ccm/loadbalancer/plan", function: "refused",
		caughtBy:  shutsOut,
		statement: "return false", only: "refused-edit",
	}, {
		name: "remove a member at once", folder: "ccm/loadbalancer/plan", function: "dismiss", caughtBy: drainsFirst,
		statement: "serves = false",
	}, {
		name: "close the groups during a drain", folder: "ccm/loadbalancer/plan", function: "closeGroups",
		caughtBy: drainsFirst, statement: "p.progress = &progress{moves: p.moves, incomplete: p.incomplete}",
	}, {
		name: "give each Service of a group its own", folder: "ccm/loadbalancer/build", function: "placeGroups",
		caughtBy: converges, statement: "return", only: "edge",
	}, {
		name: "move the address before the guests", folder: "ccm/loadbalancer/plan", function: "mayMove",
		caughtBy: keepsServing, statement: "return true", only: "replace-served",
	}, {
		name: "delete a replaced load balancer at once", folder: "ccm/loadbalancer/plan", function: "drained",
		caughtBy: drainsFirst, statement: "return true", only: "replace-served",
	}, {
		name: "delete a certificate in use", folder: "ccm/loadbalancer/plan", function: "certificatesOf",
		caughtBy: keepsServing, statement: "return nil", only: "renewal",
	}, {
		name: "open every gate", folder: "ccm/loadbalancer/plan", function: "findServingPods", caughtBy: gatesPods,
		statement: "if p.want.Pods != nil { p.ServingPods = sets.New[string](); " +
			"for _, pod := range p.want.Pods.All { p.ServingPods.Insert(pod.UID) } }; return",
		only: "pod",
	}}
}

// TestChecksCanFail breaks the product in at least one way for each guarantee, and expects the
// simulation to name that guarantee. The breakage exists only in a build overlay.
func TestChecksCanFail(t *testing.T) {
	if !*withMutations {
		t.Skip("needs -mutations, which builds the product again")
	}
	program := filepath.Join(t.TempDir(), "simulation")
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", writeOverlay(t),
		"-ldflags=-s -w", "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("building the broken product: %v\n%s", err, output)
	}
	for _, m := range mutations() {
		t.Run(m.name, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), program, "-test.run=TestSimulation$", "-runs=1000", "-steps=32",
				"-until="+string(m.caughtBy), "-only="+m.only)
			run.Env = append(os.Environ(), "MUTATION="+m.name)
			output, err := run.CombinedOutput()
			_, rest, caught := strings.Cut(string(output), "guarantee "+string(m.caughtBy))
			if err == nil || !caught {
				t.Fatalf("guarantee %s did not catch it:\n%.2500s", m.caughtBy, output)
			}
			report, _, _ := strings.Cut(rest, "\n")
			t.Logf("guarantee %s%s", m.caughtBy, report)
		})
	}
}

// writeOverlay puts every mutation behind an environment variable, so that one build serves all.
func writeOverlay(t *testing.T) string {
	contents := map[string]string{}
	for _, m := range mutations() {
		folder, err := filepath.Abs(filepath.Join("../../pkg", m.folder))
		if err != nil {
			t.Fatal(err)
		}
		contents[filepath.Join(folder, "mutated.go")] = fmt.Sprintf(
			"package %s\nimport \"os\"\nfunc mutated(name string) bool { return os.Getenv(\"MUTATION\") == name }\n",
			filepath.Base(folder))
		if !m.apply(t, folder, contents) {
			t.Fatalf("%s no longer has a function %s: point the mutation %q at its successor",
				m.folder, m.function, m.name)
		}
	}
	scratch, replace := t.TempDir(), map[string]string{}
	write := func(content string) string {
		path := filepath.Join(scratch, fmt.Sprint(len(replace)))
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for path, content := range contents {
		replace[path] = write(content)
	}
	return write(`{"Replace":` + encode(replace) + `}`)
}

// apply finds the function by parsing, so the layout of its heading does not matter.
func (m mutation) apply(t *testing.T, folder string, contents map[string]string) bool {
	paths, _ := filepath.Glob(filepath.Join(folder, "*.go"))
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") })
	for _, path := range paths {
		text, edited := contents[path]
		if !edited {
			original, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text = string(original)
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, text, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if function, is := declaration.(*ast.FuncDecl); is && function.Name.Name == m.function {
				body := files.Position(function.Body.Lbrace).Offset + 1
				contents[path] = fmt.Sprintf("%s\nif mutated(%q) { %s };%s",
					text[:body], m.name, m.statement, text[body:])
				return true
			}
		}
	}
	return false
}
