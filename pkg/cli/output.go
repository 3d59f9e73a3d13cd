package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"golang.org/x/term"
)

// format is the value of --output.
type format string

const (
	table  format = "table"
	asJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if format(text) != table && format(text) != asJSON {
		return errors.New("write table or json")
	}
	*f = format(text)
	return nil
}

// page is output for people.
type page struct{ columns *tabwriter.Writer }

// row writes cells that line up with those of the rows next to it.
func (p page) row(cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	fmt.Fprintln(p.columns, strings.Join(cells, "\t"))
}

func (p page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// printable keeps names and messages, which anyone in the project may write, from steering
// the terminal or forging a row.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, text)
}

// eraseLine returns to the start of the terminal's line and empties it.
const eraseLine = "\r\x1b[K"

// progress shows, on a terminal only, one line that says what is being read.
func (a *app) progress(what string) { a.toTerminal(eraseLine + "Reading " + printable(what) + "...") }

func (a *app) endProgress() { a.toTerminal(eraseLine) }

func (a *app) toTerminal(text string) {
	if file, isFile := a.Err.(*os.File); isFile && term.IsTerminal(int(file.Fd())) { //nolint:gosec // It fits.
		fmt.Fprint(file, text)
	}
}

func show[Report any](a *app, report Report, render func(page, Report)) error {
	a.endProgress()
	if a.output == asJSON {
		encoder := json.NewEncoder(a.Out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	var padded, trimmed strings.Builder
	columns := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	render(page{columns}, report)
	if err := columns.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(padded.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := fmt.Fprint(a.Out, trimmed.String())
	return err
}
