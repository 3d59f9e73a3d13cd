package fakecloud

// CinderOptions are the ways in which one Cinder differs from another.
type CinderOptions struct{}
