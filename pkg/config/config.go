// Package config reads cloud.conf and clouds.yaml into validated values. Each key is declared
// once, in its section's table, which drives parsing, defaults and docs/configuration.md.
package config

import "github.com/moorline/moorline/pkg/setting"

// Config is everything that the configuration files say, with defaults filled in.
type Config struct {
	// Cloud is the unnamed [Global] section. It is zero unless Source.Clouds asked for it.
	Cloud Cloud
	// Clouds holds each cloud that Source.Clouds asked for. The unnamed one has the key "".
	Clouds map[string]Cloud

	Networking          Networking
	Metadata            Metadata
	Route               Route
	LoadBalancer        LoadBalancer
	LoadBalancerClasses map[string]LoadBalancerClass
	BlockStorage        BlockStorage
	InstanceGroups      InstanceGroups
}

// Default returns what an empty file means: every default, and no cloud.
func Default() *Config {
	c := &Config{Clouds: map[string]Cloud{}, LoadBalancerClasses: map[string]LoadBalancerClass{}}
	for _, s := range c.sections() {
		s.table.settings().SetDefaults()
	}
	return c
}

// table is a section's values together with the keys that set them.
type table interface {
	settings() setting.Table
}

// checker is a table with rules that involve several keys. They run once all files are read.
type checker interface {
	check(r sectionReport)
}

type section struct {
	name  string
	about string
	table table
}

const (
	globalSection = "Global"
	classSection  = "LoadBalancerClass"
)

// sections lists the sections that take no name.
func (c *Config) sections() []section {
	return []section{
		{"Networking", "Which addresses a Node reports.", &c.Networking},
		{"Metadata", "How a program finds out which server it runs on.", &c.Metadata},
		{"Route", "Pod routes on a Neutron router.", &c.Route},
		{
			"LoadBalancer", "Defaults for Services of type LoadBalancer. [Annotations](annotations.md) override most.",
			&c.LoadBalancer,
		},
		{"BlockStorage", "The Cinder CSI driver.", &c.BlockStorage},
		{"InstanceGroups", "The opt-in `instance-group` controller.", &c.InstanceGroups},
	}
}
