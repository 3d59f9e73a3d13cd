package config

import (
	"fmt"
	"slices"
	"strings"
)

// Problem is one thing wrong with a file. It never holds a secret.
type Problem struct {
	// File is empty, and Line zero, where the problem is that something is missing.
	File string
	Line int
	// Key is written with its section, as in "[Global] auth-url".
	Key string
	// Message gives the cause and the fix.
	Message string
}

func (p Problem) String() string {
	var parts []string
	switch {
	case p.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d", p.File, p.Line))
	case p.File != "":
		parts = append(parts, p.File)
	}
	if p.Key != "" {
		parts = append(parts, p.Key)
	}
	return strings.Join(append(parts, p.Message), ": ")
}

// InvalidError is every problem that keeps a configuration from being used.
type InvalidError struct {
	Problems []Problem
}

func (e *InvalidError) Error() string {
	if len(e.Problems) == 1 {
		return "invalid configuration: " + e.Problems[0].String()
	}
	var b strings.Builder
	fmt.Fprintf(&b, "invalid configuration, %d problems:", len(e.Problems))
	for _, p := range e.Problems {
		b.WriteString("\n  " + p.String())
	}
	return b.String()
}

// maxProblems keeps a wrong file, such as a binary, from flooding the log.
const maxProblems = 50

type place struct {
	file string
	line int
}

type report struct {
	errors   []Problem
	warnings []Problem
}

func (r *report) fail(at place, key, format string, args ...any) {
	r.errors = appendProblem(r.errors, at, key, format, args...)
}

func (r *report) warn(at place, key, format string, args ...any) {
	r.warnings = appendProblem(r.warnings, at, key, format, args...)
}

// appendProblem cuts the key and the message, since both can hold names from the file.
func appendProblem(problems []Problem, at place, key, format string, args ...any) []Problem {
	switch {
	case len(problems) < maxProblems:
		message := fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))
		return append(problems, Problem{at.file, at.line, fmt.Sprintf("%.300s", key), message})
	case len(problems) == maxProblems:
		return append(problems, Problem{Message: "more problems follow; fix these first"})
	}
	return problems
}

// sectionReport reports each problem at the line that last set a key.
type sectionReport struct {
	report *report
	header string
	places map[string]place
}

func (s sectionReport) fail(key, format string, args ...any) {
	s.report.fail(s.placeOf(key), s.header+" "+key, format, args...)
}

func (s sectionReport) warn(key, format string, args ...any) {
	s.report.warn(s.placeOf(key), s.header+" "+key, format, args...)
}

// placeOf falls back on the section's header, which is stored under the empty key.
func (s sectionReport) placeOf(key string) place {
	if at, ok := s.places[key]; ok {
		return at
	}
	return s.places[""]
}

func (s sectionReport) given(key string) bool {
	_, ok := s.places[key]
	return ok
}

func (s sectionReport) failed(key string) bool {
	return slices.ContainsFunc(s.report.errors, func(p Problem) bool { return p.Key == s.header+" "+key })
}
