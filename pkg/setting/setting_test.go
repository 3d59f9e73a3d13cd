package setting

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// read describes what a Value makes of text: the field afterwards, and the error if there is one.
func read[T any](value func(*T) Value, text string) string {
	var field T
	if err := value(&field).Set(text); err != nil {
		return fmt.Sprint(field, ": ", err)
	}
	return fmt.Sprint(field)
}

func TestBooleanSpellings(t *testing.T) {
	for want, texts := range map[string]string{"true": "true True T yes ON 1", "false": "false FALSE f No off 0"} {
		for text := range strings.FieldsSeq(texts) {
			if got := read(Bool, " "+text+"\n"); got != want || read(Safeguard, text) != want {
				t.Errorf("%s: got %s, and %s as a safeguard", text, got, read(Safeguard, text))
			}
		}
	}
}

func TestValues(t *testing.T) {
	small := func(field *int) Value { return Int(field, 1, 16) }
	optional := func(field *int) Value { return small(field).OrUnset() }
	hidden := func(field *int) Value { v := small(field); v.Secret = true; return v }
	colour := func(field *string) Value { return OneOf(field, "Red", "Green", "Blue") }
	short := func(field *string) Value { return Text("text", field).MaxBytes(3) }
	numbers := func(field *[]int) Value {
		return List("numbers", 3, field, func(item string) (int, bool) {
			n, err := strconv.Atoi(item)
			return n, err == nil
		})
	}
	for _, c := range []struct{ got, want string }{
		{read(Bool, ""), `false: "" is not true or false`},
		{read(Safeguard, ""), "true"},
		{read(Safeguard, "flase"), `true: "flase" is not true or false, and is taken as true`},
		{read(small, " 010 "), "10"},
		{read(small, "0x10"), "16"},
		{read(small, "17"), `0: "17" is not a whole number from 1 to 16`},
		{read(func(n *int) Value { return Int(n, 0, NoMax) }, "3000000000"),
			`0: "3000000000" is beyond the limit of 2147483647`},
		{read(optional, " "), "0"},
		{read(hidden, "hunter2"), "0: the value is not a whole number from 1 to 16"},
		{read(Duration, "1.5"), "1.5s"},
		{read(Duration, "90s"), (90 * time.Second).String()},
		{read(Duration, "-1"), `0s: "-1" is not seconds, or a duration such as 1m30s`},
		{read(colour, " green"), "Green"},
		{read(colour, "pink"), `: "pink" is not Red, Green or Blue`},
		{read(short, " a "), " a "},
		{read(short, strings.Repeat("é", 99)), `: "` + strings.Repeat("é", 80) +
			`"... has 198 bytes, and the limit is 3`},
		{read(numbers, "1, 2\n1,"), "[1 2]"},
		{read(numbers, ""), "[]"},
		{read(numbers, ","), `[]: "," has no items; write numbers, separated by commas`},
		{read(numbers, "1,x"), `[]: "1,x" has the invalid item "x"; write numbers, separated by commas`},
		{read(numbers, "1,2,3,x"), `[]: "1,2,3,x" has more than 3 items`},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

func TestParseReportsEverythingAtOnce(t *testing.T) {
	var size, count int
	labels := map[string]string{}
	table := Table{
		New("size", Int(&size, 0, NoMax), "7", ""),
		New("count", Int(&count, NoMin, NoMax), "1", ""),
		New("label/", Prefixed("text", func(name, text string) error { labels[name] = text; return nil }), "", ""),
	}
	unknown, problems := table.Parse(map[string]string{
		"size": "-1", "count": "2", "label/a": "b", "sizes": "", "Size": "",
	})
	got := fmt.Sprint(size, count, labels, unknown, problems)
	if want := `7 2 map[a:b] [Size sizes] ["size": "-1" is not a whole number from 0 up]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
