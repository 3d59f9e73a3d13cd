package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	// metadataPrefix starts a parameter that is written to the resource's metadata.
	metadataPrefix = "metadata/"

	claimNameKey      = sidecarPrefix + "pvc/name"
	claimNamespaceKey = sidecarPrefix + "pvc/namespace"
	volumeNameKey     = sidecarPrefix + "pv/name"

	maxMetadataJSON = 64 << 10
)

// placeholder has the syntax of the sidecars' Secret names. Other text that starts with "${" is plain text.
var placeholder = regexp.MustCompile(`\$\{pvc?\.[^}]*\}`)

// CheckMetadata returns an error for metadata that cannot be put on every volume.
func CheckMetadata(metadata map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if err := checkEntry(key, metadata[key]); err != nil {
			return fmt.Errorf("%s %w", setting.Quote(key+"="+metadata[key]), err)
		}
		if _, err := expand(metadata[key], names{"claim", "namespace", "volume"}); err != nil {
			return fmt.Errorf("%s %w", setting.Quote(key+"="+metadata[key]), err)
		}
	}
	return nil
}

func checkEntry(key, text string) error {
	switch err := checkText(key); {
	case strings.TrimSpace(key) == "":
		return errors.New("has an empty key")
	case volume.IsReservedKey(key):
		return errors.New("has a key that Cinder or the driver writes itself, so choose another")
	case err != nil:
		return fmt.Errorf("has a key that %w", err)
	}
	return checkText(text)
}

func metadataEntry(metadata map[string]string) setting.Value {
	return setting.Prefixed(anyText(), func(key, text string) error {
		err := checkEntry(key, text)
		if err == nil {
			metadata[key] = text
		}
		return err
	})
}

func metadataJSON(metadata map[string]string) setting.Value {
	const accepts = "a JSON object of strings"
	return setting.Func(accepts, func(text string) error {
		var entries map[string]string
		if json.Unmarshal([]byte(text), &entries) != nil {
			return errors.New("is not " + accepts)
		}
		if len(entries) > maxParameters {
			return fmt.Errorf("has more than %d keys", maxParameters)
		}
		if err := CheckMetadata(entries); err != nil {
			return fmt.Errorf("is refused: %w", err)
		}
		maps.Copy(metadata, entries)
		return nil
	}).MaxBytes(maxMetadataJSON).OrUnset()
}

// names are what a metadata value or a description may refer to.
type names struct{ claim, namespace, volume string }

// namesIn reads a request's parameters or a volume's metadata, which use the same keys.
func namesIn(entries map[string]string, volumeName string) names {
	return names{claim: entries[claimNameKey], namespace: entries[claimNamespaceKey], volume: volumeName}
}

func expand(text string, n names) (expanded string, err error) {
	values := map[string]string{"${pvc.name}": n.claim, "${pvc.namespace}": n.namespace, "${pv.name}": n.volume}
	expanded = placeholder.ReplaceAllStringFunc(text, func(found string) string {
		value, known := values[found]
		if !known {
			err = fmt.Errorf("has %s, which is not ${pvc.name}, ${pvc.namespace} or ${pv.name}", setting.Quote(found))
		} else if value == "" {
			err = fmt.Errorf("has %s, which is known only for a volume that csi-provisioner creates with "+
				"--extra-create-metadata", found)
		}
		return value
	})
	if err == nil {
		err = checkText(expanded)
	}
	return expanded, err
}

// expandMetadata merges the layers, a later one winning, and fills in the names.
func expandMetadata(n names, layers ...map[string]string) (map[string]string, error) {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		var err error
		if merged[key], err = expand(merged[key], n); err != nil {
			return nil, invalid("the value of the metadata key %s %v", setting.Quote(key), err)
		}
	}
	return merged, nil
}

// copySidecarMetadata copies those of keys that a sidecar's --extra-create-metadata has given.
func copySidecarMetadata(metadata, given map[string]string, keys ...string) {
	for _, key := range keys {
		if text, ok := given[key]; ok {
			metadata[key] = text
		}
	}
}
