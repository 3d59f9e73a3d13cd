// Package setting declares typed settings: cloud.conf keys, Service annotations and class parameters.
// One table per owner drives parsing, defaults and the reference page, so the three cannot disagree.
package setting

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Setting is one row of a Table.
type Setting struct {
	// Key is the setting's name. If Value comes from Prefixed, it is the start of many names.
	Key   string
	Value Value
	// Default is written as a user would write it. If it is empty, the field is left as it is.
	Default string
	// ConfigKey is the key of cloud.conf that the field's owner takes the default from, if there is one.
	ConfigKey string
	// Help is the description on the reference page.
	Help string
}

// New declares a setting.
func New(key string, value Value, byDefault, help string) Setting {
	return Setting{Key: key, Value: value, Default: byDefault, Help: help}
}

// Override declares a setting that overrides a key of cloud.conf.
func Override(key string, value Value, configKey, help string) Setting {
	return Setting{Key: key, Value: value, ConfigKey: configKey, Help: help}
}

// Table is a list of settings that are bound to the fields of one struct.
type Table []Setting

// SetDefaults fills each field that has a default. It panics on an invalid one, which is a bug in the table.
func (t Table) SetDefaults() {
	for _, s := range t {
		if s.Default == "" {
			continue
		}
		if err := s.Value.Set(s.Default); err != nil {
			panic(fmt.Sprintf("setting: default of %s: %v", s.Key, err))
		}
	}
}

// Keys returns the keys in the table's order.
func (t Table) Keys() []string {
	keys := make([]string, len(t))
	for i, s := range t {
		keys[i] = s.Key
	}
	return keys
}

// Find returns the setting for key. Letter case matters.
func (t Table) Find(key string) (Setting, bool) {
	for _, s := range t {
		if key == s.Key || s.Value.setNamed != nil && strings.HasPrefix(key, s.Key) {
			return s, true
		}
	}
	return Setting{}, false
}

// Problem is a value that was refused.
type Problem struct {
	Key string
	Err error
}

func (p Problem) Error() string { return Quote(p.Key) + ": " + p.Err.Error() }

// Parse sets the defaults and then every given value. It returns the keys that the table lacks and the
// values that it refused, both sorted by key.
func (t Table) Parse(given map[string]string) (unknown []string, problems []Problem) {
	t.SetDefaults()
	for _, key := range slices.Sorted(maps.Keys(given)) {
		s, known := t.Find(key)
		if !known {
			unknown = append(unknown, key)
		} else if err := s.Value.apply(strings.TrimPrefix(key, s.Key), given[key]); err != nil {
			problems = append(problems, Problem{key, err})
		}
	}
	return unknown, problems
}

// Quote quotes a user's text for an error or an Event, and shortens a long one.
func Quote(text string) string {
	const maxRunes = 80
	count := 0
	for i := range text {
		if count == maxRunes {
			return fmt.Sprintf("%q...", text[:i])
		}
		count++
	}
	return fmt.Sprintf("%q", text)
}

// Alternatives joins choices as "a, b or c".
func Alternatives(choices []string) string {
	last := len(choices) - 1
	if last < 1 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
