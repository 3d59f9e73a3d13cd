package config

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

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

// brokenSection stands for a header that could not be read, so that its keys are skipped.
const brokenSection = "?"

type lexeme struct {
	kind   token.Token
	text   string
	offset int
}

// iniLine holds the tokens of one statement. A backslash can continue it over several lines.
type iniLine struct {
	tokens      []lexeme
	first, last int
	// invalid is set if the scanner found an error in it.
	invalid bool
}

// parseINI builds on gcfg's scanner, which defines the dialect. gcfg's own reader stops at
// the first problem and does not tell which line set what.
func parseINI(path string, src []byte, r *report) []statement {
	src = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(src)))
	if err := checkLines(src); err != nil {
		r.fail(place{file: path}, "", "%v", err)
		return nil
	}
	var statements []statement
	for _, line := range scanLines(src) {
		s, problem := parseLine(line, src)
		s.at = place{path, line.first}
		if problem != "" {
			r.fail(s.at, "", "%s", problem)
		}
		statements = append(statements, s)
	}
	return statements
}

// scanLines groups tokens by their position, because the scanner gives no end of line after an open quote.
func scanLines(src []byte) []iniLine {
	// The longest valid statement is a named header and a comment. One more token shows that a line is longer.
	const maxTokens = 6
	// One illegal character refuses the file, so there is no need to find them all.
	const maxIllegal = 1000
	var (
		illegal int
		scan    scanner.Scanner
		lines   []iniLine
		// The scanner reads ahead, so its errors are recorded by line.
		invalid = map[int]bool{}
	)
	file := token.NewFileSet().AddFile("", 1, len(src))
	scan.Init(file, src, func(at token.Position, _ string) { invalid[at.Line] = true }, scanner.ScanComments)
	for pos, kind, literal := scan.Scan(); kind != token.EOF; pos, kind, literal = scan.Scan() {
		if kind == token.EOL {
			continue
		}
		number := file.Line(pos)
		if len(lines) == 0 || number > lines[len(lines)-1].last {
			lines = append(lines, iniLine{first: number})
		}
		line := &lines[len(lines)-1]
		line.last = number + strings.Count(literal, "\n")
		for ; number <= line.last; number++ {
			line.invalid = line.invalid || invalid[number]
		}
		if len(line.tokens) < maxTokens {
			line.tokens = append(line.tokens, lexeme{kind, literal, file.Offset(pos)})
		}
		if kind == token.ILLEGAL {
			if illegal++; illegal > maxIllegal {
				break
			}
		}
	}
	return lines
}

// parseLine never quotes the line in a problem: it may be a stray piece of a secret.
func parseLine(line iniLine, src []byte) (s statement, problem string) {
	tokens := line.tokens
	var comment *lexeme
	if last := tokens[len(tokens)-1]; last.kind == token.COMMENT {
		comment, tokens = &last, tokens[:len(tokens)-1]
	}
	if len(tokens) == 0 {
		return s, ""
	}
	if tokens[0].kind == token.LBRACK {
		s.section = brokenSection
	}
	switch {
	case line.invalid:
		return s, explain(line.tokens)
	case matches(tokens, token.LBRACK, token.IDENT, token.RBRACK):
		return statement{section: tokens[1].text}, ""
	case matches(tokens, token.LBRACK, token.IDENT, token.STRING, token.RBRACK) && tokens[2].text != `""`:
		return statement{section: tokens[1].text, subsection: unquote(tokens[2].text)}, ""
	case s.section == brokenSection:
		return s, `write a header as [Section] or [Section "name"], alone on its line`
	case matches(tokens, token.IDENT):
		return statement{key: tokens[0].text, bare: true}, ""
	case matches(tokens, token.IDENT, token.ASSIGN, token.STRING):
		s = statement{key: tokens[0].text, value: unquote(tokens[2].text)}
		s.cutShort = comment != nil &&
			(tokens[2].text == "" || !bytes.ContainsAny(src[comment.offset-1:comment.offset], " \t\""))
		return s, ""
	}
	return s, "write key = value, a [Section] header or a comment"
}

func matches(tokens []lexeme, kinds ...token.Token) bool {
	if len(tokens) != len(kinds) {
		return false
	}
	for i, kind := range kinds {
		if tokens[i].kind != kind {
			return false
		}
	}
	return true
}

// explain says how to fix a line that the scanner refused.
func explain(tokens []lexeme) string {
	inValue := false
	for _, t := range tokens {
		inValue = inValue || t.kind == token.ASSIGN
		switch {
		case !utf8.ValidString(t.text) || strings.ContainsAny(t.text, "\x00\ufffd"):
			return "the line is not UTF-8 text; save the file as UTF-8"
		case t.kind != token.ILLEGAL || inValue:
		case t.text == "_":
			return "names are written with - and not _"
		case t.text == ":":
			return "write key = value, with = and not a colon; a clouds.yaml needs a name that ends in .yaml"
		default:
			return "a name may hold only letters, digits and -, with plain spaces around it; " +
				"write key = value, a [Section] header or a comment"
		}
	}
	return `a double quote is left open, or a backslash stands alone; inside double quotes write them as \" and \\`
}

// unquote takes a literal that the scanner has accepted. The scanner trims only ASCII blanks.
func unquote(literal string) string {
	literal = strings.TrimFunc(literal, func(r rune) bool { return unicode.Is(unicode.Zs, r) })
	return unescaper.Replace(literal)
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", "\\\n", "", `"`, "")
