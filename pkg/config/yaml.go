package config

import (
	"errors"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlValue is a node with the file that it came from. Nodes keep a scalar as it was written,
// so a password such as 0123 or no is not turned into something else.
type yamlValue struct {
	*yaml.Node
	file string
}

func (v yamlValue) place() place { return place{v.file, v.Line} }

func (v yamlValue) isNull() bool { return v.Kind == yaml.ScalarNode && v.ShortTag() == "!!null" }

// children returns a mapping's entries, with aliases and merge keys resolved.
func (v yamlValue) children(r *report, name string) map[string]yamlValue {
	if v.Node == nil || v.isNull() {
		return nil
	}
	if v.Kind != yaml.MappingNode {
		r.fail(v.place(), name, "must hold indented key: value lines")
		return nil
	}
	var nodes map[string]yaml.Node
	if err := v.Decode(&nodes); err != nil {
		failYAML(r, v.file, err)
	}
	children := make(map[string]yamlValue, len(nodes))
	for key, node := range nodes {
		child := &node
		if child.Kind == yaml.AliasNode {
			child = child.Alias
		}
		children[key] = yamlValue{child, v.file}
	}
	return children
}

// fields is children for a mapping whose keys are ours, and so can be spelled loosely.
func (v yamlValue) fields(r *report, name string) map[string]yamlValue {
	fields := map[string]yamlValue{}
	for key, child := range v.children(r, name) {
		key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
		if other, repeated := fields[key]; repeated {
			r.fail(place{v.file, max(other.Line, child.Line)}, key, "is given twice; keep one")
		}
		fields[key] = child
	}
	return fields
}

// readClouds returns the entries of a clouds.yaml, or of a file of the same shape.
func (s Source) readClouds(path string, r *report) (map[string]yamlValue, error) {
	src, err := s.read(path)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.fail(place{file: path}, "", "%v", err)
		}
		return nil, err
	}
	warnNoBreakSpace(path, src, r)
	var root yaml.Node
	if err := yaml.Unmarshal(src, &root); err != nil {
		failYAML(r, path, err)
		return nil, err
	}
	if len(root.Content) == 0 {
		return nil, nil
	}
	top := yamlValue{root.Content[0], path}.fields(r, "")
	if public, ok := top["public_clouds"]; ok {
		return public.children(r, "public-clouds"), nil
	}
	return top["clouds"].children(r, "clouds"), nil
}

var (
	yamlLine = regexp.MustCompile(`line (\d+): `)
	// The library quotes the text that it stumbled on, which may be a secret.
	yamlQuotation = regexp.MustCompile("(?s) ?('.{2,}'|`.*`|\".*\")")
)

func failYAML(r *report, path string, err error) {
	at, message := place{file: path}, strings.TrimPrefix(err.Error(), "yaml: ")
	if match := yamlLine.FindStringSubmatchIndex(message); match != nil {
		at.line, _ = strconv.Atoi(message[match[2]:match[3]])
		message = message[match[1]:]
	}
	r.fail(at, "", "not valid YAML: %s; indent with spaces, and put a value with special characters in single quotes",
		yamlQuotation.ReplaceAllString(message, ""))
}
