package setting

import (
	"errors"
	"fmt"
)

// Value reads text into a field of one type.
type Value struct {
	// Accepts names the accepted forms. It completes "x is not ..." and appears on the reference page.
	Accepts string
	// Secret keeps the text out of errors.
	Secret bool
	// Bare handles a key that is written with no value at all. It is nil where that means nothing.
	Bare func()

	set      func(text string) error
	setNamed func(name, text string) error
}

// Set stores text in the field, or returns an error such as `"ture" is not true or false`.
func (v Value) Set(text string) error { return v.apply("", text) }

func (v Value) apply(name, text string) error {
	var err error
	if v.setNamed != nil {
		err = v.setNamed(name, text)
	} else {
		err = v.set(text)
	}
	switch {
	case err == nil:
		return nil
	case v.Secret:
		return fmt.Errorf("the value %w", err)
	}
	return fmt.Errorf("%s %w", Quote(text), err)
}

// Func makes a Value from a function. Its error follows the quoted text, as in "is too long".
func Func(accepts string, set func(text string) error) Value {
	return Value{Accepts: accepts, set: set}
}

// Prefixed is Func for every key that starts with the setting's Key. name is the rest of the key.
func Prefixed(accepts string, set func(name, text string) error) Value {
	return Value{Accepts: accepts, setNamed: set}
}

// Parsed makes a Value from a parser. A refused text leaves the field as it is.
func Parsed[T any](accepts string, field *T, parse func(text string) (T, bool)) Value {
	return Func(accepts, func(text string) error {
		value, ok := parse(text)
		if !ok {
			return errors.New("is not " + accepts)
		}
		*field = value
		return nil
	})
}

// MaxBytes refuses a longer text before the parser sees it.
func (v Value) MaxBytes(limit int) Value {
	set := v.set
	v.set = func(text string) error {
		if len(text) > limit {
			return fmt.Errorf("has %d bytes, and the limit is %d", len(text), limit)
		}
		return set(text)
	}
	return v
}

// OrUnset makes a blank text leave the field as it is, since templates write one for an unset value.
func (v Value) OrUnset() Value {
	set := v.set
	v.set = func(text string) error {
		if isBlank(text) {
			return nil
		}
		return set(text)
	}
	return v
}
