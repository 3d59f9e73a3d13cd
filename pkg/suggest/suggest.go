// Package suggest finds the known name that a mistyped one was meant to be.
package suggest

import "strings"

// Nearest returns the known name closest to name, or "" when none is close enough to be a
// likely typo. Letter case and the choice between "-" and "_" count for nothing.
func Nearest(name string, known []string) string {
	typed := fold(name)
	nearest, limit := "", min(max(2, len(typed)/3), 6)
	for _, candidate := range known {
		folded := fold(candidate)
		// The lengths alone rule out most, and keep a huge input cheap.
		if max(len(typed)-len(folded), len(folded)-len(typed)) > limit {
			continue
		}
		if edits := distance(typed, folded); edits <= limit && edits < len(folded) {
			nearest, limit = candidate, edits-1
		}
	}
	return nearest
}

func fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

// distance counts the insertions, deletions and substitutions that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
