// Package nodes measures Nodes and routes on slow and failing clouds. It runs the framework's own
// controllers against the fake cloud in simulated time, so its seconds do not depend on the machine.
// "go test" plays each scenario with a tenth of the Nodes, and "make bench" with all.
package nodes
