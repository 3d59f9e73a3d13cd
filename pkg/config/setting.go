package config

import (
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// setting is one row of a section's table.
type setting struct {
	key   string
	value value
	// initial is the default, written as it would be in a file.
	initial string
	help    string
}

// value ties a kind of text to the field that it fills.
type value struct {
	// accepts names the accepted forms, for errors and the reference page.
	accepts string
	// set reports whether the text was acceptable.
	set func(text string) bool
	// bare handles a key with no "=". It is nil where that means nothing.
	bare   func()
	secret bool
	// retired keys are still read, so that old files load, and have no effect.
	retired bool
}

func applyDefaults(t table) {
	for _, s := range t.settings() {
		if s.initial != "" && !s.value.set(s.initial) {
			panic(fmt.Sprintf("config: the default of %s is not %s", s.key, s.value.accepts))
		}
	}
}

func text(field *string) value {
	return value{accepts: "text", set: func(s string) bool { *field = s; return true }}
}

func secret(field *Secret) value {
	return value{accepts: "secret text", secret: true, set: func(s string) bool { *field = Secret(s); return true }}
}

// list takes one item per line. A bare key empties it.
func list(field *[]string) value {
	return value{
		accepts: "text, one item per line",
		bare:    func() { *field = nil },
		set: func(s string) bool {
			if s != "" {
				*field = append(*field, s)
			}
			return true
		},
	}
}

func boolean(field *bool) value {
	return value{
		accepts: "true or false",
		bare:    func() { *field = true },
		set: func(s string) bool {
			switch strings.ToLower(strings.TrimSpace(s)) {
			case "true", "yes", "on", "1":
				*field = true
			case "false", "no", "off", "0":
				*field = false
			default:
				return false
			}
			return true
		},
	}
}

const (
	noMinimum = math.MinInt32
	noMaximum = math.MaxInt32
)

func integer(field *int, least, most int) value {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	switch {
	case least == noMinimum && most == noMaximum:
		accepts = "a whole number"
	case most == noMaximum:
		accepts = fmt.Sprintf("a whole number from %d", least)
	}
	return value{accepts: accepts, set: func(s string) bool {
		// A leading zero does not mean octal in this dialect, so base 0 will not do.
		digits, base := strings.ToLower(strings.TrimSpace(s)), 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = hex, 16
		}
		n, err := strconv.ParseInt(digits, base, 32)
		if err != nil || int(n) < least || int(n) > most {
			return false
		}
		*field = int(n)
		return true
	}}
}

func duration(field *time.Duration) value {
	return value{accepts: "a duration such as 5s or 1m30s, or seconds", set: func(s string) bool {
		s = strings.TrimSpace(s)
		if _, err := strconv.ParseFloat(s, 64); err == nil {
			s += "s"
		}
		d, err := time.ParseDuration(s)
		if err != nil || d < 0 {
			return false
		}
		*field = d
		return true
	}}
}

// oneOf ignores letter case and stores the choice as it is spelled here.
func oneOf(field *string, choices ...string) value {
	return value{accepts: alternatives(choices), set: func(s string) bool {
		for _, choice := range choices {
			if strings.EqualFold(strings.TrimSpace(s), choice) {
				*field = choice
				return true
			}
		}
		return false
	}}
}

func alternatives(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// webURL is marked secret because a URL that is refused may hold a password.
func webURL(field *string) value {
	return value{accepts: "an http or https URL with no user name", secret: true, set: func(s string) bool {
		s = strings.TrimSpace(s)
		u, err := url.Parse(s)
		if err != nil || u.Host == "" || u.User != nil || (u.Scheme != "http" && u.Scheme != "https") {
			return false
		}
		*field = s
		return true
	}}
}

// orEmpty lets "key=" through with no effect, as templates write it for an unset value.
func orEmpty(v value) value {
	set := v.set
	v.set = func(s string) bool { return s == "" || set(s) }
	return v
}

// retired declares a key that old files still carry. why completes "has no effect: ...".
func retired(key, why string) setting {
	return setting{
		key: key, help: why, value: value{retired: true, bare: func() {}, set: func(string) bool { return true }},
	}
}
