package simulation

import (
	"slices"
	"testing"
)

// attempts is how often a smaller scenario is tried. A seed fixes the steps, but neither the order
// of goroutines nor the product's jitter.
const attempts = 2

// shrink drops the steps and quirks without which the same guarantee is still broken.
func shrink(t *testing.T, s scenario, result outcome) (scenario, outcome) {
	try := func(smaller scenario) {
		for range attempts {
			if again := simulate(t, smaller); again.broken == result.broken {
				s, result = smaller, again
				return
			}
		}
	}
	for _, span := range []int{4, 1, 1} {
		for end := len(s.steps); end > 0; end -= span {
			smaller := s
			smaller.steps = slices.Concat(s.steps[:max(0, end-span)], s.steps[end:])
			try(smaller)
		}
	}
	for bit := range quirkCount {
		if smaller := s; s.quirks&(1<<bit) != 0 {
			smaller.quirks &^= 1 << bit
			try(smaller)
		}
	}
	if smaller := s; s.groups != "none" {
		smaller.groups = "none"
		try(smaller)
	}
	return s, result
}
