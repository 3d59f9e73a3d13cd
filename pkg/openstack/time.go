package openstack

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Time is a timestamp in a reply. Services write it with or without a fraction, with a "T" or a
// space before the time, and with a zone or none, which means UTC. One field can change its form:
// Keystone drops the zone from a token's expiry when the credential ends first.
type Time struct{ time.Time }

// UnmarshalJSON reads null and "" as the zero time.
func (t *Time) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil || text == "" {
		return err
	}
	for _, zone := range []string{"Z07:00", "", "Z0700"} {
		if parsed, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(text, " ", "T", 1)); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a timestamp", text)
}
