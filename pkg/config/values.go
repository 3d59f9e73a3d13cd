package config

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

func text(field *string) setting.Value { return setting.Text("text", field) }

func id(field *string) setting.Value { return setting.Text("an ID", field) }

func name(field *string) setting.Value { return setting.Text("a name", field) }

func filePath(field *string) setting.Value { return setting.Text("a path", field) }

func secret(field *Secret) setting.Value {
	v := setting.Text("a secret", field)
	v.Secret = true
	return v
}

// names adds one name for each line. A bare key empties the list.
func names(field *[]string) setting.Value {
	v := setting.Func("a name; repeat the key for more", func(text string) error {
		if text != "" {
			*field = append(*field, text)
		}
		return nil
	})
	v.Bare = func() { *field = nil }
	return v
}

// webURL is marked secret because a refused URL may hold a password.
func webURL(field *string) setting.Value {
	v := setting.Parsed("an http or https URL with no user name", field, func(text string) (string, bool) {
		text = strings.TrimSpace(text)
		u, err := url.Parse(text)
		return text, err == nil && u.Host != "" && u.User == nil && (u.Scheme == "http" || u.Scheme == "https")
	})
	v.Secret = true
	return v
}

// endpointType also takes the older spellings, such as publicURL.
func endpointType(field *string) setting.Value {
	choices := []string{"public", "internal", "admin"}
	return setting.Parsed(setting.Alternatives(choices), field, func(text string) (string, bool) {
		return setting.Choose(choices, strings.TrimSuffix(strings.ToLower(text), "url"))
	}).OrUnset()
}

// Method reads a load balancing method. An empty text leaves the field as it is.
func Method(field *string) setting.Value {
	return setting.OneOf(field, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT").OrUnset()
}

func searchOrder(field *[]string) setting.Value {
	const accepts = "configDrive, metadataService, or both separated by a comma"
	return setting.Parsed(accepts, field, func(text string) ([]string, bool) {
		var order []string
		for _, item := range setting.Split(text) {
			source, ok := setting.Choose([]string{ConfigDrive, MetadataService}, item)
			if !ok {
				return nil, false
			}
			if !slices.Contains(order, source) {
				order = append(order, source)
			}
		}
		return order, len(order) > 0
	}).MaxBytes(maxListBytes).OrUnset()
}

// zoneMap splits at a colon, which Nova does not allow in a zone's name. A bare key empties the map.
func zoneMap(field *map[string]string) setting.Value {
	const accepts = "compute-zone:volume-zone; repeat the key for more"
	v := setting.Func(accepts, func(text string) error {
		compute, volume, _ := strings.Cut(text, ":")
		compute, volume = strings.TrimSpace(compute), strings.TrimSpace(volume)
		// A second colon means a list on one line, which would map to a zone that does not exist.
		if compute == "" || volume == "" || strings.Contains(volume, ":") {
			return errors.New("is not " + accepts)
		}
		if *field == nil {
			*field = map[string]string{}
		}
		(*field)[compute] = volume
		return nil
	}).OrUnset()
	v.Bare = func() { *field = nil }
	return v
}
