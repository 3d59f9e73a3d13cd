package config

import "strings"

// zoneMap splits at a colon, which Nova does not allow in the name of a zone. A bare key empties it.
func zoneMap(field *map[string]string) value {
	return value{
		accepts: "compute-zone:volume-zone, one pair per line",
		bare:    func() { *field = nil },
		set: func(s string) bool {
			if s == "" {
				return true
			}
			compute, volume, _ := strings.Cut(s, ":")
			compute, volume = strings.TrimSpace(compute), strings.TrimSpace(volume)
			// A second colon is a list on one line, which would map to a zone that does not exist.
			if compute == "" || volume == "" || strings.Contains(volume, ":") {
				return false
			}
			if *field == nil {
				*field = map[string]string{}
			}
			(*field)[compute] = volume
			return true
		},
	}
}
