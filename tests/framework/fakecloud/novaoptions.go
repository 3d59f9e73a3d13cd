package fakecloud

// NovaOptions are the ways in which one Nova differs from another.
type NovaOptions struct{}
