package config

import "github.com/moorline/moorline/pkg/setting"

// Route is the [Route] section.
type Route struct {
	RouterID string
}

func (r *Route) settings() setting.Table {
	return setting.Table{
		setting.New("router-id", id(&r.RouterID), "",
			"The router that gets a route to each Node's pod range. Setting this turns routes on."),
	}
}
