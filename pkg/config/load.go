package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Source says what to load.
type Source struct {
	// Paths are read in order, and a later file overrides an earlier one key by key. One that
	// ends in .yaml or .yml is a clouds.yaml for the unnamed cloud.
	Paths []string
	// Clouds names the [Global] sections that are needed; "" is the unnamed one. The others,
	// and the files that they name, need not be usable. A node plugin needs none.
	Clouds []string
	// SkipMissing ignores Paths that do not exist.
	SkipMissing bool

	// Open and Getenv default to the process's own. Set them to load from a Secret.
	Open   func(path string) (io.ReadCloser, error)
	Getenv func(name string) string
}

// Load returns the configuration and its warnings. The error is an *InvalidError, and the
// warnings are worth showing beside it: a mistyped key often explains a missing one.
func (s Source) Load() (*Config, []Problem, error) {
	if s.Open == nil {
		s.Open = func(path string) (io.ReadCloser, error) { return os.Open(path) }
	}
	if s.Getenv == nil {
		s.Getenv = os.Getenv
	}
	d := newDocument()
	readable := true
	for _, path := range s.Paths {
		src, err := s.read(path)
		switch {
		case s.SkipMissing && errors.Is(err, fs.ErrNotExist):
		case err != nil:
			d.fail(place{file: path}, "", "%v", err)
			readable = false
		case slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(path))):
			d.useCloudsFile(path)
		default:
			d.apply(parseINI(path, src, &d.report))
		}
	}
	d.finish()
	if readable {
		for _, name := range s.Clouds {
			d.config.Clouds[name] = s.resolveCloud(d, name)
		}
	}
	if len(d.errors) > 0 {
		return nil, d.warnings, &InvalidError{d.errors}
	}
	d.config.Cloud = d.config.Clouds[""]
	return d.config, d.warnings, nil
}

// read returns a file as UTF-8 with no byte-order mark. Its errors leave out the path.
func (s Source) read(path string) ([]byte, error) {
	file, err := s.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if len(raw) > MaxFileSize {
		return nil, errors.New("the file is larger than the limit of 1 MiB")
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return decoded, err
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot be read: %w", err)
}
