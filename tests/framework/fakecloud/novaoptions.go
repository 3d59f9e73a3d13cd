package fakecloud

// NovaOptions are the ways in which one Nova differs from another.
type NovaOptions struct {
	// PortsRequestResources makes every port one with a QoS policy for minimum bandwidth.
	PortsRequestResources bool
}
