package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/setting"
	"github.com/moorline/moorline/pkg/suggest"
)

const (
	// sidecarPrefix starts the parameters that belong to Kubernetes.
	sidecarPrefix = "csi.storage.k8s.io/"

	maxParameters = 128
)

// protection is a promise that an unknown key can make, and the way to get it.
type protection struct {
	words  []string
	remedy string
}

// classKind says how one kind of class treats a key that its table lacks.
type classKind struct {
	// name is the Kubernetes kind.
	name string
	// strict refuses every such key.
	strict      bool
	protections []protection
}

// parse fills the table's fields, and reports every bad key and value at once. Classes cannot be
// edited and old ones carry strays, so an unknown key is only logged, unless it may mislead.
func (k classKind) parse(ctx context.Context, table setting.Table, given map[string]string) error {
	if len(given) > maxParameters {
		return k.refusal(fmt.Sprintf("there are more than %d parameters", maxParameters))
	}
	unknown, refused := table.Parse(given)
	var problems []string
	for _, problem := range refused {
		problems = append(problems, "parameter "+problem.Error())
	}
	for _, key := range unknown {
		if strings.HasPrefix(key, sidecarPrefix) {
			continue
		}
		if why := k.refuse(key, given[key], table.Keys()); why != "" {
			problems = append(problems, fmt.Sprintf("parameter %s is unknown: %s", setting.Quote(key), why))
		} else {
			klog.FromContext(ctx).Info("Ignoring an unknown parameter", "parameter", setting.Quote(key))
		}
	}
	if len(problems) > 0 {
		return k.refusal(strings.Join(problems, "; "))
	}
	return nil
}

// refusal names the class, since a claim can have two and its Event names neither.
func (k classKind) refusal(problems string) error {
	return invalid("correct the %s: %s", k.name, problems)
}

// refuse says why an unknown key cannot be ignored, or returns nothing.
func (k classKind) refuse(key, text string, known []string) string {
	lower := strings.ToLower(strings.TrimSpace(key))
	if lower == "fstype" && !k.strict {
		return "" // The in-tree provisioner's key, which is no typo of "type".
	}
	if prefix, name, ok := strings.Cut(key, "/"); ok && suggest.Nearest(prefix+"/", []string{metadataPrefix}) != "" {
		return "did you mean " + setting.Quote(metadataPrefix+name) + "?"
	}
	if nearest := suggest.Nearest(key, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if k.strict {
		return "this class takes " + setting.Alternatives(known)
	}
	for _, p := range k.protections {
		if slices.ContainsFunc(p.words, func(word string) bool { return strings.Contains(lower, word) }) &&
			strings.TrimSpace(text) != "" && !setting.IsFalse(text) {
			return p.remedy
		}
	}
	return ""
}

// storable is text that Cinder can store, without the blanks around it.
func storable(accepts string, field *string) setting.Value {
	return setting.Func(accepts, func(text string) error {
		*field = strings.TrimSpace(text)
		return checkText(text)
	})
}

func boolean(field *bool) setting.Value { return setting.Bool(field).OrUnset() }

func anyText() string { return fmt.Sprintf("text of up to %d characters", volume.MaxText) }
