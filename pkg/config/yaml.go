package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/moorline/moorline/pkg/setting"
)

// yamlValue is a node with the file that it came from. Nodes keep a scalar as it was written,
// so a password such as 0123 or no is not turned into something else.
type yamlValue struct {
	*yaml.Node
	file string
}

func (v yamlValue) place() place { return place{v.file, v.Line} }

func (v yamlValue) isNull() bool { return v.Kind == yaml.ScalarNode && v.ShortTag() == "!!null" }

func (v yamlValue) child(node *yaml.Node) yamlValue {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return yamlValue{node, v.file}
}

// children returns a mapping's entries, with aliases and merge keys resolved. It does not use Node.Decode,
// which compares every pair of keys and builds an error for each repeat.
func (v yamlValue) children(r *report, name string) map[string]yamlValue {
	if v.Node == nil || v.isNull() {
		return nil
	}
	children := map[string]yamlValue{}
	// A mapping comes before those that it merges, and the first value for a key wins.
	for pending, count := []yamlValue{v}, 0; len(pending) > 0; {
		mapping := pending[len(pending)-1]
		if mapping.Kind != yaml.MappingNode {
			r.fail(mapping.place(), name, "must hold indented key: value lines")
			return nil
		}
		merged, ok := mapping.addEntries(children, r)
		if !ok {
			return nil
		}
		if count += len(mapping.Content)/2 + len(merged); count > maxYAMLKeys {
			r.fail(v.place(), name, "has more than %d keys, merged ones included", maxYAMLKeys)
			return nil
		}
		slices.Reverse(merged)
		pending = append(pending[:len(pending)-1], merged...)
	}
	return children
}

// addEntries adds the keys that entries lacks, and returns the mappings that v merges.
func (v yamlValue) addEntries(entries map[string]yamlValue, r *report) (merged []yamlValue, ok bool) {
	lines := map[string]int{}
	for pair := range slices.Chunk(v.Content, 2) {
		key, value := v.child(pair[0]), v.child(pair[1])
		if len(key.Value) > maxNameBytes {
			r.fail(key.place(), "", "the key is longer than the limit of %d bytes", maxNameBytes)
			return nil, false
		}
		// The key is not quoted, since it may be part of a secret that lacks its quotes.
		if line, repeated := lines[key.Value]; repeated {
			r.fail(key.place(), "", "this key is on line %d too; keep one", line)
			return nil, false
		}
		lines[key.Value] = key.Line
		switch _, present := entries[key.Value]; {
		case key.ShortTag() != "!!merge":
			if !present {
				entries[key.Value] = value
			}
		case value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merged = append(merged, v.child(item))
			}
		default:
			merged = append(merged, value)
		}
	}
	return merged, true
}

// fields is children for a mapping whose keys are ours, and so can be spelled loosely.
func (v yamlValue) fields(r *report, name string) map[string]yamlValue {
	fields := map[string]yamlValue{}
	for key, child := range v.children(r, name) {
		key = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "-", "_")
		if other, repeated := fields[key]; repeated {
			r.fail(place{v.file, max(other.Line, child.Line)}, key, "is given twice; keep one")
		}
		fields[key] = child
	}
	return fields
}

// parseYAML returns the file's only document. The value has no node if there is none, or after an error.
func parseYAML(path string, src []byte, r *report) yamlValue {
	var only yamlValue
	for decoder := yaml.NewDecoder(bytes.NewReader(src)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return only
		}
		if err != nil {
			// The library's text may quote a secret, so only its line number is shown, if it has one.
			at := place{file: path}
			_, _ = fmt.Sscanf(err.Error(), "yaml: line %d:", &at.line)
			r.fail(at, "", "not valid YAML; indent with plain spaces, put a value with special characters in "+
				"single quotes, and save the file as UTF-8")
			return yamlValue{}
		}
		switch next := (yamlValue{document.Content[0], path}); {
		case next.isNull():
		case only.Node == nil:
			only = next
		default:
			r.fail(next.place(), "", "a second YAML document starts here; put all clouds under one clouds: key")
			return yamlValue{}
		}
	}
}

// readClouds returns the clouds under the first of the top-level keys that the file has.
func (s Source) readClouds(path string, r *report, topKeys ...string) map[string]yamlValue {
	src, err := s.read(path)
	if err == nil {
		err = checkYAMLMarks(src)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.fail(place{file: path}, "", "%v", err)
		}
		return nil
	}
	top := parseYAML(path, src, r).fields(r, "")
	known := knownFields()
	for _, key := range slices.Sorted(maps.Keys(top)) {
		if top[key].Anchor == "" && (slices.Contains(known, key) || slices.Contains(known, "auth."+key)) {
			r.warn(top[key].place(), key, "is ignored; indent it under its cloud, with plain spaces")
		}
	}
	for _, key := range topKeys {
		if clouds, ok := top[key]; ok {
			return clouds.children(r, key)
		}
	}
	return nil
}

// setFromYAML reports whether the field had a value and that value was taken.
func setFromYAML(value setting.Value, name string, v yamlValue, r *report) bool {
	switch {
	case v.Node == nil:
	case v.Kind != yaml.ScalarNode, v.Style&yaml.TaggedStyle != 0 && v.ShortTag() != "!!str",
		v.Value == "" && v.Anchor != "":
		r.fail(v.place(), name, "is not plain text; put the value in single quotes")
	case v.isNull() || v.Value == "":
	default:
		err := value.Set(v.Value)
		if err != nil {
			r.fail(v.place(), name, "%v", err)
		}
		return err == nil
	}
	return false
}
