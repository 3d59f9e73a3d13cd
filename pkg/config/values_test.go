package config

import (
	"maps"
	"testing"
)

func TestZoneMapTakesOnePairALine(t *testing.T) {
	var zones map[string]string
	pair := zoneMap(&zones)
	for line, want := range map[string]bool{
		"rack 1 : Hall B": true, "b:nova": true, "": true, "a": false, "a:": false, ":b": false, "a:x,b:y": false,
	} {
		if got := pair.Set(line) == nil; got != want {
			t.Errorf("%q accepted: %t", line, got)
		}
	}
	if !maps.Equal(zones, map[string]string{"rack 1": "Hall B", "b": "nova"}) {
		t.Errorf("got %v", zones)
	}
}
