package openstack

import (
	"encoding/json"
	"fmt"
	"time"
)

// Time is a timestamp in a reply. Octavia and Cinder leave out the zone and mean UTC.
type Time struct{ time.Time }

// UnmarshalJSON reads null and "" as the zero time.
func (t *Time) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil || text == "" {
		return err
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return fmt.Errorf("%q is not a timestamp", text)
}
