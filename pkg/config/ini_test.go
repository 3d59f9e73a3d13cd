package config

import (
	"strings"
	"testing"
	"unicode"

	"gopkg.in/gcfg.v1"
)

func TestPasswordSpellings(t *testing.T) {
	for _, c := range []struct{ written, want, warning string }{
		{`a=b c`, "a=b c", ""},
		{`a" b "c`, "a b c", ""},
		{`"a#b;c\\d\"e\t"`, "a#b;c\\d\"e\t", ""},
		{"a\\\nb", "ab", ""},
		{`hunter # a comment`, "hunter", ""},
		{`"hunter"# a comment`, "hunter", ""},
		{`hunter#2`, "hunter", "cloud.conf:7: [Global] password: looks cut short"},
		{`hunter;2`, "hunter", "looks cut short"},
		{`'hunter'`, "'hunter'", "single quotes are part of the value"},
	} {
		t.Run(c.written, func(t *testing.T) {
			var warnings []string
			if c.warning != "" {
				warnings = append(warnings, c.warning)
			}
			if got := loads(t, conf(login+"password = "+c.written+"\n"),
				warnings...).Cloud.Password; string(got) != c.want {
				t.Errorf("got %q, want %q", string(got), c.want)
			}
		})
	}
}

func TestSecretThatIsAllComment(t *testing.T) {
	_, warnings, err := conf(login + "password = #hunter2\n").Load()
	expectProblems(t, warnings, []string{"looks cut short"})
	if err == nil {
		t.Error("an empty password was accepted")
	}
}

func TestSyntaxErrorsNameTheCauseAndSpareTheNextLine(t *testing.T) {
	for line, want := range map[string]string{
		`password = hunter"2`:   "a double quote is left open",
		`password = hunter\2`:   "a double quote is left open, or a backslash",
		`password = "hunter\2"`: "a double quote is left open, or a backslash",
		"password = hunter\xe9": "the line is not UTF-8",
		"password: hunter2":     "write key = value, with = and not a colon",
		"password hunter2":      "write key = value",
		"hunter$2":              "a name may hold only",
		"[Route":                "write a header as",
		`[Global ""]`:           "write a header as",
	} {
		t.Run(line, func(t *testing.T) {
			fails(t, conf(login+line+"\n[LoadBalancer]\nenabled=perhaps\n"), "cloud.conf:7: "+want,
				"cloud.conf:9: [LoadBalancer] enabled")
		})
	}
	fails(t, conf("region=r\nusername=u\n"+login), "cloud.conf:1: a key comes before any header")
}

// FuzzAgreesWithGcfg holds our reader to the one that existing files were written for.
func FuzzAgreesWithGcfg(f *testing.F) {
	for _, seed := range []string{
		`router-id = a" b "c ; x`, "ROUTER-ID=\"\\n\\\\\"\r\n", "router-id=a\\\n b\n[route]",
		"router-id=\"", "[a \"b\\\"\"]\nc",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		// gcfg drops a lone carriage return and keeps a no-break space, where we end the line and trim.
		if strings.ContainsFunc(strings.ReplaceAll(lines, "\r\n", ""), func(r rune) bool {
			return r == '\r' || r != ' ' && unicode.Is(unicode.Zs, r)
		}) {
			t.Skip()
		}
		source := conf("[Route]\n" + lines)
		source.Clouds = nil
		got, _, err := source.Load()
		var want struct {
			Route struct {
				RouterID string `gcfg:"router-id"`
			}
		}
		defer func() {
			// gcfg panics on a few lines that its scanner lets through.
			_ = recover()
		}()
		if gcfg.FatalOnly(gcfg.ReadStringInto(&want, "[Route]\n"+lines)) != nil {
			return
		}
		if err != nil && !strings.Contains(err.Error(), "] ") ||
			err == nil && got.Route.RouterID != want.Route.RouterID {
			t.Errorf("got %+v, %v; gcfg reads %q", got, err, want.Route.RouterID)
		}
	})
}
