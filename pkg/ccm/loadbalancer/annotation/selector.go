package annotation

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/moorline/moorline/pkg/setting"
)

// Selector chooses Nodes by label. The zero value chooses all.
type Selector struct {
	text  string
	terms []term
}

// term with no value tests only for the key.
type term struct{ key, value string }

func parseSelector(text string) (Selector, bool) {
	selector := Selector{text: text}
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		if len(selector.terms) == maxListItems {
			return Selector{}, false
		}
		key, value, _ := strings.Cut(item, "=")
		next := term{strings.TrimSpace(key), strings.TrimSpace(value)}
		if len(validation.IsQualifiedName(next.key))+len(validation.IsValidLabelValue(next.value)) > 0 {
			return Selector{}, false
		}
		selector.terms = append(selector.terms, next)
	}
	return selector, true
}

func selector(field *Selector) setting.Value {
	accepts := fmt.Sprintf("up to %d labels as key=value or key, separated by commas", maxListItems)
	return setting.Parsed(accepts, field, parseSelector)
}

// Matches reports whether the labels satisfy every term.
func (s Selector) Matches(labels map[string]string) bool {
	for _, term := range s.terms {
		if value, ok := labels[term.key]; !ok || term.value != "" && value != term.value {
			return false
		}
	}
	return true
}

// String gives the selector as it was written.
func (s Selector) String() string { return s.text }
