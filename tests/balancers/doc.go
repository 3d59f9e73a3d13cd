// Package balancers tests the Service controller from outside: Services and faults go in, and the
// tests look at who can reach what, at the cloud's state and at Events.
package balancers
