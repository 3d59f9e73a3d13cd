package fakecloud

// OctaviaOptions are the ways in which one Octavia differs from another.
type OctaviaOptions struct{}
