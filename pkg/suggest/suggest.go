// Package suggest finds the known name that a mistyped one was meant to be.
package suggest

import (
	"strings"
	"unicode"
)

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

// Within reports whether at most edits typing mistakes separate a from b. Only letters and digits
// count, in any case, so "keep-floating-ip" and "keepFloatingIP" are the same.
func Within(a, b string, edits int) bool {
	a, b = Letters(a), Letters(b)
	return max(len(a)-len(b), len(b)-len(a)) <= edits && distance(a, b) <= edits
}

// Letters returns the letters and digits of name, in lower case.
func Letters(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// HasWord reports whether name contains word, even with a letter dropped or two neighbours swapped.
// A replaced letter does not count, because it often gives another word: "interval" for "internal".
func HasWord(name, word string) bool {
	name = Letters(name)
	for i := range len(word) - 1 {
		dropped := word[:i+1] + word[i+2:]
		swapped := word[:i] + word[i+1:i+2] + word[i:i+1] + word[i+2:]
		if strings.Contains(name, dropped) || strings.Contains(name, swapped) {
			return true
		}
	}
	return false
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
