package config

// Route is the [Route] section.
type Route struct {
	RouterID string
}

func (r *Route) settings() []setting {
	return []setting{
		{"router-id", text(&r.RouterID), "", "The router that gets a route to each Node's pod range. " +
			"Setting it turns routes on."},
	}
}
