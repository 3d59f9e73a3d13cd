// Package reference renders tables of settings for the generated reference pages.
package reference

import (
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

// Table returns a Markdown table. heading names the first column, such as "Key".
func Table(heading string, table setting.Table) string {
	var page strings.Builder
	fmt.Fprintf(&page, "| %s | Value | Default | Meaning |\n|---|---|---|---|\n", heading)
	for _, s := range table {
		key, byDefault := s.Key, s.Default
		if strings.HasSuffix(key, "/") {
			key += "KEY"
		}
		if byDefault != "" {
			byDefault = "`" + byDefault + "`"
		}
		if s.ConfigKey != "" {
			byDefault = "`" + s.ConfigKey + "` in cloud.conf"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", key, s.Value.Accepts, byDefault, s.Help)
	}
	return page.String()
}
