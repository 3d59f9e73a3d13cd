package setting

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Bounds for Int that leave one end open.
const (
	NoMin = math.MinInt32
	NoMax = math.MaxInt32
)

const boolForms = "true or false"

// ParseBool reads true, t, yes, on or 1 and false, f, no, off or 0, in any letter case and with blanks around.
func ParseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "on", "1":
		return true, true
	case "false", "f", "no", "off", "0":
		return false, true
	}
	return false, false
}

// IsFalse reports whether text is a way to write false. An empty or mistyped text is not.
func IsFalse(text string) bool {
	value, ok := ParseBool(text)
	return ok && !value
}

// Bool reads what ParseBool does. A bare key means true.
func Bool(field *bool) Value {
	v := Parsed(boolForms, field, ParseBool)
	v.Bare = func() { *field = true }
	return v
}

// Safeguard is Bool for a switch that prevents harm. An empty text means true. A mistyped one is an
// error and still sets the field, because its author meant to turn the switch on.
func Safeguard(field *bool) Value {
	return Func(boolForms, func(text string) error {
		*field = !IsFalse(text)
		if _, ok := ParseBool(text); !ok && !isBlank(text) {
			return errors.New("is not " + boolForms + ", and is taken as true")
		}
		return nil
	})
}

// Int reads a decimal or 0x number from least to most.
func Int(field *int, least, most int) Value {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	switch {
	case least == NoMin && most == NoMax:
		accepts = "a whole number"
	case most == NoMax:
		accepts = fmt.Sprintf("a whole number from %d up", least)
	}
	return Func(accepts, func(text string) error {
		// Base 0 would read a leading zero as octal.
		digits, base := strings.ToLower(strings.TrimSpace(text)), 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = hex, 16
		}
		n, err := strconv.ParseInt(digits, base, 32)
		switch {
		case errors.Is(err, strconv.ErrRange) && (int(n) == most || int(n) == least):
			return fmt.Errorf("is beyond the limit of %d", n)
		case err != nil || int(n) < least || int(n) > most:
			return errors.New("is not " + accepts)
		}
		*field = int(n)
		return nil
	})
}

// Duration reads Go's syntax, or a plain number of seconds. It refuses a negative duration.
func Duration(field *time.Duration) Value {
	return Parsed("seconds, or a duration such as 1m30s", field, func(text string) (time.Duration, bool) {
		text = strings.TrimSpace(text)
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		d, err := time.ParseDuration(text)
		return d, err == nil && d >= 0
	})
}

// Text stores the text exactly as it is.
func Text[T ~string](accepts string, field *T) Value {
	return Parsed(accepts, field, func(text string) (T, bool) { return T(text), true })
}

// OneOf ignores letter case, and stores the choice as it is spelled in choices.
func OneOf[T ~string](field *T, choices ...T) Value {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return Parsed(Alternatives(names), field, func(text string) (T, bool) { return Choose(choices, text) })
}

// Choose returns the choice that equals text, ignoring letter case and blanks around it.
func Choose[T ~string](choices []T, text string) (T, bool) {
	for _, choice := range choices {
		if strings.EqualFold(string(choice), strings.TrimSpace(text)) {
			return choice, true
		}
	}
	return "", false
}

// List reads up to limit items separated by commas or blanks, and drops repeats. items names them in the
// plural. An empty text is an empty list, but separators alone are an error.
func List[T comparable](items string, limit int, field *[]T, parse func(item string) (T, bool)) Value {
	return Func(fmt.Sprintf("up to %d %s, separated by commas", limit, items), func(text string) error {
		var values []T
		count := 0
		for item := range strings.FieldsFuncSeq(text, isSeparator) {
			if count++; count > limit {
				return fmt.Errorf("has more than %d items", limit)
			}
			value, ok := parse(item)
			if !ok {
				return fmt.Errorf("has the invalid item %s; write %s, separated by commas", Quote(item), items)
			}
			if !slices.Contains(values, value) {
				values = append(values, value)
			}
		}
		if count == 0 && !isBlank(text) {
			return fmt.Errorf("has no items; write %s, separated by commas", items)
		}
		*field = values
		return nil
	})
}

// Split splits text at commas and blanks.
func Split(text string) []string { return strings.FieldsFunc(text, isSeparator) }

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
