// Package version tells which release of Moorline is running.
package version

import "runtime/debug"

// stamp is set by the linker: see LDFLAGS in the Makefile.
var stamp string // The linker can set nothing else.

// String returns the stamped version, or else the module's, which `go install` records.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "unknown"
}
