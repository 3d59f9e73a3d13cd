package config

import (
	"time"

	"github.com/moorline/moorline/pkg/setting"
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

func (m *Metadata) settings() setting.Table {
	return setting.Table{
		setting.New("search-order", searchOrder(&m.SearchOrder), ConfigDrive+","+MetadataService,
			"Where to look for the server's identity, in order."),
		setting.New("request-timeout", setting.Duration(&m.RequestTimeout), "60s",
			"The time limit for each request, both to the OpenStack APIs and to the metadata service. 0 means the "+
				"default."),
		setting.New("service-url", webURL(&m.ServiceURL), "http://169.254.169.254",
			"The metadata service. Requests to it never use a proxy."),
		setting.New("config-drive-path", filePath(&m.ConfigDrivePath), "",
			"The config drive's device or image. By default it is found by its label, `config-2`."),
	}
}

func (m *Metadata) check(sectionReport) {
	if m.RequestTimeout == 0 {
		m.RequestTimeout = defaultRequestTimeout
	}
}
