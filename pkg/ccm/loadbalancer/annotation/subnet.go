package annotation

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	patternForms = "a glob, or ~ and a regular expression; a leading ! negates it"
	tagForms     = "up to 50 tags separated by commas, optionally after !, & or !&"

	// maxPatternSize bounds what a pattern compiles to. Its length does not: a{1000} is seven bytes.
	maxPatternSize = 5000
)

// To ignore letter case, the parser visits every character of a range. That takes milliseconds for a wide one.
var (
	ignoresCase   = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	wideCharacter = regexp.MustCompile(`[^[:ascii:]]|\\x\{`)
)

// SubnetFilter chooses floating subnets by name and tags.
type SubnetFilter struct {
	name func(string) bool
	tags func([]string) bool
}

// ParseSubnetFilter takes floating-subnet and floating-subnet-tags, either of which may be empty.
func ParseSubnetFilter(pattern, tags string) (SubnetFilter, error) {
	name, err := parsePattern(pattern)
	if err != nil {
		return SubnetFilter{}, fmt.Errorf("floating-subnet: %s %w", setting.Quote(pattern), err)
	}
	tagged, ok := parseTags(tags)
	if !ok {
		return SubnetFilter{}, fmt.Errorf("floating-subnet-tags: %s is not %s", setting.Quote(tags), tagForms)
	}
	return SubnetFilter{name, tagged}, nil
}

// Matches reports whether a subnet passes both tests.
func (f SubnetFilter) Matches(name string, tags []string) bool { return f.name(name) && f.tags(tags) }

func subnetPattern(field *string) setting.Value {
	return setting.Func(patternForms, func(text string) error {
		_, err := parsePattern(text)
		if err == nil {
			*field = text
		}
		return err
	})
}

func subnetTags(field *string) setting.Value {
	return setting.Parsed(tagForms, field, func(text string) (string, bool) {
		_, ok := parseTags(text)
		return text, ok
	})
}

func parsePattern(text string) (func(string) bool, error) {
	if text == "" {
		return func(string) bool { return true }, nil
	}
	text, negated := strings.CutPrefix(text, "!")
	if len(text) > ownership.MaxText {
		return nil, fmt.Errorf("has %d bytes, and the limit is %d", len(text), ownership.MaxText)
	}
	expression, isRegexp := strings.CutPrefix(text, "~")
	if !isRegexp {
		expression = globToRegexp(text)
	}
	if ignoresCase.MatchString(expression) && wideCharacter.MatchString(expression) {
		return nil, errors.New("ignores letter case and has characters outside ASCII; use only one of the two")
	}
	invalid := errors.New("is not " + patternForms)
	// Parsed alone first, so that a stray parenthesis cannot escape the anchors.
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil || text == "" {
		return nil, invalid
	}
	if expandedSize(tree) > maxPatternSize {
		return nil, errors.New("is too complex; use smaller repeat counts and character classes")
	}
	whole, err := regexp.Compile("^(?:" + expression + ")$")
	if err != nil {
		return nil, invalid
	}
	return func(name string) bool { return whole.MatchString(name) != negated }, nil
}

// expandedSize counts the nodes and characters of an expression with its repeats written out.
// The parser allows nested repeats a product of 1000 at most, so this cannot overflow.
func expandedSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)
	for _, sub := range tree.Sub {
		size += expandedSize(sub)
	}
	return size * max(1, tree.Min, tree.Max)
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
	var wanted []string
	err := setting.List("tags", maxListItems, &wanted, func(tag string) (string, bool) { return tag, true }).Set(text)
	return func(tags []string) bool {
		found := 0
		for _, tag := range wanted {
			if slices.Contains(tags, tag) {
				found++
			}
		}
		return (found == len(wanted) || !all && found > 0) != negated
	}, err == nil && len(wanted) > 0
}
