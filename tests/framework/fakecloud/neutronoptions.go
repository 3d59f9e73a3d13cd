package fakecloud

// NeutronOptions are the ways in which one Neutron differs from another.
type NeutronOptions struct{}
