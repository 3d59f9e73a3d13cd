package annotation

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ownership"
)

// SubnetFilter chooses floating subnets by name and tags.
type SubnetFilter struct {
	name func(string) bool
	tags func([]string) bool
}

// ParseSubnetFilter takes floating-subnet and floating-subnet-tags, either of which may be empty.
func ParseSubnetFilter(pattern, tags string) (SubnetFilter, error) {
	name, ok := parsePattern(pattern)
	if !ok {
		return SubnetFilter{}, fmt.Errorf("floating-subnet: %q is not %s", pattern, patternForms)
	}
	tagged, ok := parseTags(tags)
	if !ok {
		return SubnetFilter{}, fmt.Errorf("floating-subnet-tags: %q is not %s", tags, tagForms)
	}
	return SubnetFilter{name, tagged}, nil
}

// Matches reports whether a subnet passes both tests.
func (f SubnetFilter) Matches(name string, tags []string) bool { return f.name(name) && f.tags(tags) }

const (
	patternForms = "a glob, or ~ and a regular expression, with ! in front to negate"
	tagForms     = "tags separated by commas, with !, & or !& in front"
)

func subnetPattern(field *string) kind {
	return parsed(patternForms, field, func(text string) (string, bool) {
		_, ok := parsePattern(text)
		return text, ok
	})
}

func subnetTags(field *string) kind {
	return parsed(tagForms, field, func(text string) (string, bool) {
		_, ok := parseTags(text)
		return text, ok
	})
}

func parsePattern(text string) (func(string) bool, bool) {
	if text == "" {
		return func(string) bool { return true }, true
	}
	text, negated := strings.CutPrefix(text, "!")
	expression, isRegexp := strings.CutPrefix(text, "~")
	if !isRegexp {
		expression = globToRegexp(text)
	}
	// Compiled alone first, so that a stray parenthesis cannot escape the anchors.
	if _, err := regexp.Compile(expression); err != nil || text == "" || len(text) > ownership.MaxText {
		return nil, false
	}
	whole, err := regexp.Compile("^(?:" + expression + ")$")
	return func(name string) bool { return whole.MatchString(name) != negated }, err == nil
}

// globToRegexp translates *, ?, [..] and {a,b}. Any Service's author can write a pattern, and
// a regular expression matches in linear time where glob libraries backtrack.
func globToRegexp(glob string) string {
	var (
		out              strings.Builder
		depth            int
		inClass, escaped bool
	)
	for i, r := range glob {
		literal := regexp.QuoteMeta(string(r))
		switch {
		case escaped:
			escaped = false
		case r == '\\':
			escaped, literal = true, ""
		case inClass && r == ']':
			inClass, literal = false, "]"
		case inClass && r == '!' && glob[i-1] == '[':
			literal = "^"
		case inClass:
		case r == '[':
			inClass, literal = true, "["
		case r == '*':
			literal = ".*"
		case r == '?':
			literal = "."
		case r == '{':
			depth, literal = depth+1, "(?:"
		case r == '}' && depth > 0:
			depth, literal = depth-1, ")"
		case r == ',' && depth > 0:
			literal = "|"
		}
		out.WriteString(literal)
	}
	return out.String()
}

func parseTags(text string) (func([]string) bool, bool) {
	if text == "" {
		return func([]string) bool { return true }, true
	}
	text, negated := strings.CutPrefix(text, "!")
	text, all := strings.CutPrefix(text, "&")
	wanted := items(text)
	return func(tags []string) bool {
		found := 0
		for _, tag := range wanted {
			if slices.Contains(tags, tag) {
				found++
			}
		}
		return (found == len(wanted) || !all && found > 0) != negated
	}, len(wanted) > 0
}
