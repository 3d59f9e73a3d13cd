package config

import (
	"slices"
	"time"
)

// The places that instance metadata comes from, as search-order spells them.
const (
	ConfigDrive     = "configDrive"
	MetadataService = "metadataService"
)

const defaultRequestTimeout = time.Minute

// Metadata is the [Metadata] section.
type Metadata struct {
	// SearchOrder holds ConfigDrive, MetadataService or both.
	SearchOrder []string
	// RequestTimeout limits each OpenStack API request too. It is never zero.
	RequestTimeout  time.Duration
	ServiceURL      string
	ConfigDrivePath string
}

func (m *Metadata) settings() []setting {
	return []setting{
		{"search-order", orEmpty(searchOrder(&m.SearchOrder)), ConfigDrive + "," +
			MetadataService, "Where to look for the server's identity. The first that answers wins."},
		{"request-timeout", duration(&m.RequestTimeout), "60s", "Limit for each request, " +
			"to the OpenStack APIs as well as the metadata service. 0 means the default."},
		{
			"service-url", webURL(&m.ServiceURL), "http://169.254.169.254",
			"The metadata service. It is never reached through a proxy.",
		},
		{"config-drive-path", text(&m.ConfigDrivePath), "", "The config drive's device or image. " +
			"By default it is found by its label, `config-2`."},
	}
}

func (m *Metadata) check(sectionReport) {
	if m.RequestTimeout == 0 {
		m.RequestTimeout = defaultRequestTimeout
	}
}

func searchOrder(field *[]string) value {
	return value{accepts: "configDrive, metadataService, or both with a comma", set: func(s string) bool {
		var order []string
		for _, item := range splitItems(s) {
			var source string
			if !oneOf(&source, ConfigDrive, MetadataService).set(item) {
				return false
			}
			if !slices.Contains(order, source) {
				order = append(order, source)
			}
		}
		*field = order
		return len(order) > 0
	}}
}
