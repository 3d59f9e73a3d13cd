package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/suggest"
)

const (
	// sidecarPrefix starts the parameters that belong to Kubernetes.
	sidecarPrefix = "csi.storage.k8s.io/"
	// metadataPrefix starts a parameter that is written to the resource's metadata.
	metadataPrefix = "metadata/"

	maxParameters = 128
)

// parameter is one row of a class's table, which drives both parsing and the reference page.
type parameter struct {
	// key is a prefix if it ends in a slash.
	key   string
	value value
	// initial is the default as a user would write it, or empty where help explains it.
	initial string
	help    string
}

type value struct {
	accepts string
	// set is given what follows a prefix, and the text.
	set func(suffix, text string) error
}

func (p parameter) matches(key string) bool {
	return key == p.key || strings.HasSuffix(p.key, "/") && strings.HasPrefix(key, p.key)
}

// parse fills the table's fields and reports every bad value at once. It returns a hint for
// each key that the table lacks.
func parse(table []parameter, given map[string]string) (unknown []string, err error) {
	if len(given) > maxParameters {
		return nil, invalid("there are more than %d parameters", maxParameters)
	}
	var keys, problems []string
	for _, p := range table {
		keys = append(keys, p.key)
		if p.initial != "" {
			err = errors.Join(err, p.value.set("", p.initial))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if i := slices.IndexFunc(table, func(p parameter) bool { return p.matches(key) }); i >= 0 {
			if err := table[i].value.set(strings.TrimPrefix(key, table[i].key), given[key]); err != nil {
				problems = append(problems, fmt.Sprintf("parameter %.80q: %.80q %v", key, given[key], err))
			}
		} else if !strings.HasPrefix(key, sidecarPrefix) {
			unknown = append(unknown, hint(key, keys))
		}
	}
	if len(problems) > 0 {
		return unknown, invalid("%s", strings.Join(problems, "; "))
	}
	return unknown, err
}

func hint(key string, known []string) string {
	if len(key) <= maxText {
		if nearest := suggest.Nearest(key, known); nearest != "" {
			return fmt.Sprintf("%.80q (did you mean %q?)", key, nearest)
		}
	}
	return fmt.Sprintf("%.80q", key)
}

// parseLeniently only logs an unknown key: classes cannot be edited, and old ones carry strays.
func parseLeniently(ctx context.Context, table []parameter, given map[string]string) error {
	unknown, err := parse(table, given)
	for _, key := range unknown {
		klog.FromContext(ctx).Info("Ignoring an unknown parameter", "parameter", key)
	}
	return err
}

func text(accepts string, field *string) value {
	return value{accepts: accepts, set: func(_, text string) error {
		*field = strings.TrimSpace(text)
		return checkText(text)
	}}
}

func boolean(field *bool) value {
	const accepts = "true or false"
	return value{accepts: accepts, set: func(_, text string) error {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "true", "t", "yes", "on", "1":
			*field = true
		case "false", "f", "no", "off", "0", "":
			*field = false
		default:
			return errors.New("is not " + accepts)
		}
		return nil
	}}
}

// either sets field if the text is the second choice.
func either(field *bool, first, second string) value {
	accepts := first + " or " + second
	return value{accepts: accepts, set: func(_, text string) error {
		text = strings.ToLower(strings.TrimSpace(text))
		if *field = text == second; !*field && text != first && text != "" {
			return errors.New("is not " + accepts)
		}
		return nil
	}}
}

func unusedNumber() value {
	const accepts = "a whole number"
	return value{accepts: accepts, set: func(_, text string) error {
		if _, err := strconv.Atoi(strings.TrimSpace(text)); err != nil {
			return errors.New("is not " + accepts)
		}
		return nil
	}}
}

func userMetadata(metadata map[string]string) value {
	return value{accepts: fmt.Sprintf("text of up to %d characters", maxText), set: func(key, text string) error {
		// Cinder's database may compare keys without regard to case or trailing blanks.
		switch folded := strings.ToLower(strings.TrimSpace(key)); {
		case folded == "":
			return errors.New("has no key after " + metadataPrefix)
		case slices.Contains([]string{volume.ClusterKey, "readonly", "attached_mode", "src_backup_id"}, folded),
			strings.HasPrefix(folded, sidecarPrefix), strings.HasPrefix(folded, "moorline.io/"):
			return errors.New("has a key that Cinder or the driver writes itself")
		}
		if err := checkText(key); err != nil {
			return fmt.Errorf("has a key that %w", err)
		}
		metadata[key] = text
		return checkText(text)
	}}
}

// copySidecarMetadata copies those of keys that a sidecar's --extra-create-metadata has given.
func copySidecarMetadata(metadata, given map[string]string, keys ...string) {
	for _, key := range keys {
		if text, ok := given[key]; ok {
			metadata[key] = text
		}
	}
}
