package openstack

// Usage is how much of one quota a project has used.
type Usage struct {
	// Resource is a plural for people, such as "floating IPs".
	Resource string
	Used     int
	// Limit is negative if there is none.
	Limit int
}
