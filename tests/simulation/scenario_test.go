package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// scenario is one run, as a value. Any step is valid in any state, so a scenario stays valid
// however it is shrunk.
type scenario struct {
	// provider is amphora or ovn, and groups is none, service or node: who opens the node ports.
	provider, groups string
	// quirks has one bit for each of the quirk constants.
	quirks int
	steps  []step
}

const (
	quirkMonitors = 1 << iota
	quirkSerialCalls
	quirkCompleteGraphs
	quirkNoAtomicRoutes
	quirkNoCascade
	quirkCount = iota
)

// step is an action, which takes its target and variant modulo what it can use, and then a pause.
type step struct {
	action          string
	target, variant int
	pause           time.Duration
}

type action struct {
	weight int
	run    func(w *world, target, variant int)
}

func actions() map[string]action {
	return map[string]action{
		"service":        {10, (*world).editService},
		"share":          {2, func(w *world, _, variant int) { w.share(variant) }},
		"delete-service": {2, (*world).deleteService},
		"node":           {3, (*world).changeNode},
		"claim":          {6, (*world).changeClaim},
		"group":          {2, (*world).changeGroup},
		"settle":         {1, func(w *world, _, _ int) { w.settleNext = true }},

		"crash":      {4, (*world).crashAfterWrite},
		"lose-reply": {4, (*world).loseReply},
		"refuse":     {4, (*world).refuse},
		"hang":       {1, (*world).hang},
		"lists":      {3, (*world).spoilLists},
		"quota":      {1, (*world).exhaustQuota},
		"fail":       {2, (*world).failNextOperation},

		"tamper-balancer": {5, (*world).tamperWithBalancer},
		"tamper-network":  {2, (*world).tamperWithNetwork},
		"tamper-volume":   {2, (*world).tamperWithVolume},
		"tamper-group":    {1, (*world).tamperWithGroup},
	}
}

// uniform draws a number below limit. rapid's own integers favour small ones, which would leave
// most actions and variants almost untried.
func uniform(t *rapid.T, limit int) int {
	number := 0
	for span := 1; span < 2*limit; span *= 2 {
		if number *= 2; rapid.Bool().Draw(t, "bit") {
			number++
		}
	}
	return number % limit
}

func scenarios(provider string) *rapid.Generator[scenario] {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(actions())) {
		names = append(names, slices.Repeat([]string{name}, actions()[name].weight)...)
	}
	pauses := []time.Duration{0, 0, 100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second, 5 * time.Second, 15 * time.Second, 70 * time.Second}
	steps := rapid.Custom(func(t *rapid.T) step {
		return step{names[uniform(t, len(names))], uniform(t, 4), uniform(t, 32), pauses[uniform(t, len(pauses))]}
	})
	return rapid.Custom(func(t *rapid.T) scenario {
		s := scenario{provider: provider, groups: []string{"none", "service", "node"}[uniform(t, 3)], quirks: uniform(t, 1<<quirkCount)}
		// A slice averages five elements, and has to be allowed to shrink to none.
		for range 4 {
			s.steps = append(s.steps, rapid.SliceOfN(steps, 0, 30).Draw(t, "steps")...)
		}
		return s
	})
}

// String gives the text that parseScenario reads.
func (s scenario) String() string {
	lines := []string{fmt.Sprintf("%s %s %d", s.provider, s.groups, s.quirks)}
	for _, step := range s.steps {
		lines = append(lines, fmt.Sprintf("%s %d %d %s", step.action, step.target, step.variant, step.pause))
	}
	return strings.Join(lines, "\n")
}

// GoString keeps rapid's report short.
func (s scenario) GoString() string { return fmt.Sprintf("%d steps", len(s.steps)) }

// parseScenario skips lines that start with #.
func parseScenario(text string) (s scenario, err error) {
	lines := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool {
		return strings.TrimSpace(line) == "" || strings.HasPrefix(line, "#")
	})
	if _, err := fmt.Sscan(strings.Join(lines, "\n"), &s.provider, &s.groups, &s.quirks); err != nil {
		return s, fmt.Errorf("the first line needs provider, groups and quirks: %w", err)
	}
	for _, line := range lines[1:] {
		var next step
		var pause string
		if _, err = fmt.Sscan(line, &next.action, &next.target, &next.variant, &pause); err == nil {
			next.pause, err = time.ParseDuration(pause)
		}
		if _, known := actions()[next.action]; err != nil || !known {
			return s, fmt.Errorf("%q is not: action target variant pause", line)
		}
		s.steps = append(s.steps, next)
	}
	return s, nil
}
