package config

import (
	"bytes"
	"strings"

	"gopkg.in/gcfg.v1/scanner"
	"gopkg.in/gcfg.v1/token"
)

// statement is one line of cloud.conf: a header if section is set, else an assignment.
type statement struct {
	at                  place
	section, subsection string

	key, value string
	// bare is true for a key with no "=".
	bare bool
	// cutShort is true if a comment begins with no blank before it, or in place of the value.
	cutShort bool
}

type lexeme struct {
	kind   token.Token
	text   string
	offset int
}

// parseINI builds on gcfg's scanner, which defines the dialect. gcfg's own reader stops at
// the first problem and does not tell which line set what.
func parseINI(name string, src []byte, r *report) []statement {
	if !bytes.Contains(src, []byte("\n")) && bytes.Contains(bytes.TrimSpace(src), []byte("\r")) {
		r.fail(place{file: name}, "", "its lines end in a carriage return alone; save it with LF or CRLF")
		return nil
	}
	file := token.NewFileSet().AddFile(name, 1, len(src))
	var (
		scan       scanner.Scanner
		statements []statement
		line       []lexeme
		// The scanner reads one character ahead, so its complaints are filed by line.
		complaints = map[int]string{}
	)
	scan.Init(file, src, func(at token.Position, message string) {
		if complaints[at.Line] == "" {
			complaints[at.Line] = message
		}
	}, scanner.ScanComments)
	for {
		pos, kind, literal := scan.Scan()
		if kind != token.EOL && kind != token.EOF {
			line = append(line, lexeme{kind, literal, file.Offset(pos)})
		}
		// An open quote swallows its line's end.
		unterminated := kind == token.STRING && complaints[file.Line(pos)] == openQuote
		if kind != token.EOL && kind != token.EOF && !unterminated {
			continue
		}
		if len(line) > 0 {
			at := place{name, file.Line(file.Pos(line[0].offset))}
			s, problem := parseLine(line, src, firstComplaint(complaints, at.line, file.Line(pos)))
			s.at = at
			if problem != "" {
				r.fail(at, "", "%s", problem)
			}
			if problem == "" || line[0].kind == token.LBRACK {
				statements = append(statements, s)
			}
		}
		if line = line[:0]; kind == token.EOF {
			return statements
		}
	}
}

const openQuote = "string not terminated"

func firstComplaint(complaints map[int]string, from, to int) string {
	for line := from; line <= to; line++ {
		if complaints[line] != "" {
			return complaints[line]
		}
	}
	return ""
}

// brokenSection stands for a header that could not be read, so that its keys are skipped.
const brokenSection = "?"

// parseLine never quotes the line in a problem: it may be a stray piece of a secret.
func parseLine(line []lexeme, src []byte, complaint string) (statement, string) {
	var comment *lexeme
	if last := line[len(line)-1]; last.kind == token.COMMENT {
		comment, line = &last, line[:len(line)-1]
	}
	switch {
	case len(line) == 0:
		return statement{}, ""
	case complaint != "":
		return statement{section: brokenSection}, explain(complaint, line)
	case matches(line, token.LBRACK, token.IDENT, token.RBRACK):
		return statement{section: line[1].text}, ""
	case matches(line, token.LBRACK, token.IDENT, token.STRING, token.RBRACK) && line[2].text != `""`:
		return statement{section: line[1].text, subsection: unquote(line[2].text)}, ""
	case line[0].kind == token.LBRACK:
		return statement{section: brokenSection}, `write a header as [Section] or [Section "name"], alone on its line`
	case matches(line, token.IDENT):
		return statement{key: line[0].text, bare: true}, ""
	case matches(line, token.IDENT, token.ASSIGN, token.STRING):
		s := statement{key: line[0].text, value: unquote(line[2].text)}
		s.cutShort = comment != nil &&
			(line[2].text == "" || !bytes.ContainsAny(src[comment.offset-1:comment.offset], " \t\""))
		return s, ""
	}
	return statement{}, "write key = value, a [Section] header or a comment"
}

func matches(line []lexeme, kinds ...token.Token) bool {
	if len(line) != len(kinds) {
		return false
	}
	for i, kind := range kinds {
		if line[i].kind != kind {
			return false
		}
	}
	return true
}

func explain(complaint string, line []lexeme) string {
	switch {
	case complaint == openQuote:
		return `a double quote is left open; write a literal one as \"`
	case strings.Contains(complaint, "escape"), strings.Contains(complaint, `'\'`):
		return `a backslash must be written as \\ inside double quotes`
	case strings.Contains(complaint, "NUL"), strings.Contains(complaint, "UTF-8"):
		return "the line is not UTF-8 text"
	case len(line) > 1 && line[1].text == "_":
		return "names are written with - and not _"
	case len(line) > 1 && line[1].text == ":":
		return "write key = value, with = and not a colon; a clouds.yaml needs a name that ends in .yaml"
	}
	return "a name may hold only letters, digits and -; write key = value, a [Section] header or a comment"
}

// unquote takes a literal that the scanner has accepted.
func unquote(literal string) string {
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", "\\\n", "", `"`, "").Replace(literal)
}
