package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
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
	// quirkGroupServes makes the instance group's Nodes members of the load balancers.
	quirkGroupServes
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
	// run is called with the world's lock.
	run func(w *world, target, variant int)
}

// later makes an action of a sequence that lets time pass, and so must run without the lock.
func later(play func(w *world, target, variant int)) func(*world, int, int) {
	return func(w *world, target, variant int) { w.sequel = func() { play(w, target, variant) } }
}

func actions() map[string]action {
	return map[string]action{
		"service":        {10, (*world).editService},
		"share":          {2, func(w *world, _, variant int) { w.share(variant) }},
		"delete-service": {2, (*world).deleteService},
		"node":           {3, (*world).changeNode},
		"claim":          {6, (*world).changeClaim},
		"retype":         {1, (*world).retypeClaim},
		"multiattach":    {2, (*world).changeSharedVolume},
		"group":          {2, (*world).changeGroup},
		"group-upkeep":   {2, (*world).maintainGroup},
		"autoscale":      {2, later((*world).playAutoscaler)},
		"settle":         {1, later(func(w *world, _, _ int) { w.settle() })},

		"ports":         {2, (*world).setPortCount},
		"tls":           {1, (*world).toggleTLS},
		"local":         {2, (*world).moveEndpoints},
		"selector":      {1, (*world).selectHalf},
		"pause":         {1, (*world).togglePause},
		"bad-value":     {1, (*world).toggleBadValue},
		"ipv6":          {2, func(w *world, _, variant int) { w.editService(ipv6Slot, variant) }},
		"adopt":         {2, func(w *world, _, variant int) { w.editService(adoptedSlot, variant) }},
		"nodes":         {1, (*world).addNodes},
		"drain":         {2, (*world).toggleDrain},
		"taint":         {1, (*world).toggleTaint},
		"drain-timeout": {1, (*world).setDrainTimeout},
		"long-drain":    {1, later((*world).playLongDrain)},
		"boot":          {1, later((*world).playBoot)},
		"reload":        {2, (*world).reload},
		"churn":         {0, later((*world).playChurn)},
		"refused-edit":  {2, later((*world).playRefusedEdit)},

		"edge":           {6, (*world).changeEdge},
		"replace":        {2, (*world).askReplacement},
		"replace-served": {1, later((*world).playReplacement)},
		"secret":         {3, (*world).changeSecret},
		"renewal":        {1, later((*world).playRenewal)},
		"pod":            {4, (*world).changePod},
		"rollout":        {1, later((*world).playRollout)},

		"crash":      {4, (*world).crashAfterWrite},
		"lose-reply": {4, (*world).loseReply},
		"refuse":     {4, (*world).refuse},
		"outage":     {1, (*world).startOutage},
		"hang":       {1, (*world).hang},
		"lists":      {3, (*world).spoilLists},
		"slow":       {1, (*world).slowWrites},
		"throttle":   {1, (*world).throttle},
		"quota":      {1, (*world).exhaustQuota},
		"fail":       {2, (*world).failNextOperation},

		"tamper-balancer": {5, (*world).tamperWithBalancer},
		"tamper-network":  {2, (*world).tamperWithNetwork},
		"tamper-volume":   {2, (*world).tamperWithVolume},
		"tamper-group":    {1, (*world).tamperWithGroup},
	}
}

// keepsCalm is true for the steps after which the product has no excuse for a pool that is out of date for long.
func keepsCalm(action string) bool {
	return slices.Contains([]string{
		"crash", "lose-reply", "refuse", "lists", "slow", "settle", "autoscale", "group", "group-upkeep", "drain",
		"taint", "nodes", "claim", "retype", "multiattach", "tamper-volume", "rollout",
	}, action)
}

// scenarioFor gives the same scenario for the same seed, until the actions or their weights change.
func scenarioFor(seed uint64, maxSteps int) scenario {
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // It must repeat for a seed.
	var names []string
	all := actions()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		names = append(names, slices.Repeat([]string{name}, all[name].weight)...)
	}
	if random.IntN(2) == 0 {
		focus := pick(random, focuses())
		names = append(names, slices.Repeat(focus, len(names)/len(focus))...)
	}
	s := scenario{
		provider: pick(random, []string{"amphora", "ovn"}), groups: pick(random, []string{"none", "service", "node"}),
		quirks: random.IntN(1 << quirkCount),
	}
	minSteps := maxSteps / 4
	for range minSteps + random.IntN(maxSteps-minSteps+1) {
		s.steps = append(s.steps, step{pick(random, names), random.IntN(4), random.IntN(32), pick(random, pauses())})
	}
	// It costs as much as a whole run, so few scenarios have it.
	if random.IntN(churnOdds) == 0 {
		s.steps[random.IntN(len(s.steps))].action = "churn"
	}
	return s
}

const churnOdds = 20

// focuses are steps that act on the same things. Among so many others they would seldom meet, so a
// scenario may take half of its steps from one of these lists.
func focuses() [][]string {
	return [][]string{
		{"edge", "edge", "edge", "edge", "crash", "tamper-balancer", "tamper-network"},
		{"edge", "edge", "edge", "replace", "replace", "crash", "lose-reply", "fail", "tamper-balancer"},
		{"service", "share", "share", "replace", "delete-service", "crash", "lists"},
		{"secret", "secret", "secret", "service", "replace", "delete-service", "crash", "lists"},
		{"pod", "pod", "pod", "pod", "node", "reload", "crash", "tamper-network"},
		{"group", "group-upkeep", "autoscale", "autoscale", "crash", "tamper-group"},
		{"claim", "claim", "claim", "retype", "multiattach", "crash", "tamper-volume"},
	}
}

func pauses() []time.Duration {
	return []time.Duration{
		0, 0, 100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second, 5 * time.Second, 15 * time.Second,
		70 * time.Second,
	}
}

// includes reports whether a step has one of the actions.
func (s scenario) includes(actions ...string) bool {
	return slices.ContainsFunc(s.steps, func(s step) bool { return slices.Contains(actions, s.action) })
}

func pick[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

// String gives the text that parseScenario reads.
func (s scenario) String() string {
	lines := []string{fmt.Sprintf("%s %s %d", s.provider, s.groups, s.quirks)}
	for _, step := range s.steps {
		lines = append(lines, fmt.Sprintf("%s %d %d %s", step.action, step.target, step.variant, step.pause))
	}
	return strings.Join(lines, "\n")
}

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
