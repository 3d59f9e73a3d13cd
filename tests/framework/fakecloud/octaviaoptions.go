package fakecloud

// OctaviaOptions are the ways in which one Octavia differs from another.
type OctaviaOptions struct {
	// RangesSpoilCreate refuses the request for a load balancer if a listener in it has allowed_cidrs,
	// as Octavia 13.0.0 and 14.0.0 do.
	RangesSpoilCreate bool
	// TwinPortSpoilsCreate answers 500 to the request for a listener with a default pool, if a listener with a
	// pool has the same port number on another transport. Octavia 16.0.0 does.
	TwinPortSpoilsCreate bool
	// OVNReportsEarly has OVN call everything ACTIVE after the first of several removals that one request
	// asks for, as 2025.1's provider does.
	OVNReportsEarly bool
	// UnreadableCertificates refuses every certificate, as under an application credential on Zed.
	UnreadableCertificates bool
}
