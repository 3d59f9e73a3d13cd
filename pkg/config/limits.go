package config

import (
	"bytes"
	"fmt"
)

// MaxFileSize is the limit, in bytes, for each file that the configuration is read from.
const MaxFileSize = 1 << 20

// More limits, all well above real use. Parsing costs far more for each token than the token's size.
const (
	maxLines     = 5000
	maxSections  = 500
	maxNameBytes = 255
	// maxListBytes bounds a value that is split into items.
	maxListBytes = 16 << 10
	// maxYAMLMarks bounds the punctuation that starts a YAML node, and so the nodes that the parser builds.
	maxYAMLMarks = 50_000
	// maxYAMLKeys bounds one mapping, with everything that its merge keys bring in.
	maxYAMLKeys = 5000
)

func checkLines(src []byte) error {
	if count := bytes.Count(src, []byte("\n")); count > maxLines {
		return fmt.Errorf("the file has %d lines, and the limit is %d", count, maxLines)
	}
	return nil
}

func checkYAMLMarks(src []byte) error {
	count := 0
	for _, mark := range []byte(":,-?[{") {
		count += bytes.Count(src, []byte{mark})
	}
	if count > maxYAMLMarks {
		return fmt.Errorf("the file has too many values: the limit is %d of the characters :,-?[{", maxYAMLMarks)
	}
	return nil
}
