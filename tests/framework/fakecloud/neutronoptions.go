package fakecloud

// NeutronOptions are the ways in which one Neutron differs from another.
type NeutronOptions struct {
	// UnlistedAtomicRoutes serves add_extraroutes and remove_extraroutes even if WithoutExtensions
	// has "extraroute-atomic", as Zed does with OVN.
	UnlistedAtomicRoutes bool
}
