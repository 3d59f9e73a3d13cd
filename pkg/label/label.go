// Package label turns OpenStack names into Kubernetes label values. The controller manager
// and the CSI driver share it, so that a zone has the same value on a Node and on a volume.
package label

import "strings"

const (
	maxLength  = 63
	separators = "-_."
)

// Sanitize returns name as a valid label value. Each run of characters that a label cannot
// hold becomes one dash, and the result is cut to 63 characters with no separator at either
// end. A name that is already valid is unchanged. The result may be empty.
func Sanitize(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return !allowed(r) })
	value := strings.Trim(strings.Join(words, "-"), separators)
	if len(value) > maxLength {
		value = strings.TrimRight(value[:maxLength], separators)
	}
	return value
}

// Originals returns the names that value may stand for in an API call: value itself if it is
// one of names, or else every name that sanitises to it. More than one is an ambiguity.
func Originals(value string, names []string) []string {
	var matches []string
	for _, name := range names {
		if name == value {
			return []string{name}
		}
		if Sanitize(name) == value {
			matches = append(matches, name)
		}
	}
	return matches
}

func allowed(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' ||
		strings.ContainsRune(separators, r)
}
