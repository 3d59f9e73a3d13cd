package config

import "github.com/moorline/moorline/pkg/setting"

// InstanceGroups is the [InstanceGroups] section.
type InstanceGroups struct {
	UserDataNamespace string
}

func (g *InstanceGroups) settings() setting.Table {
	return setting.Table{
		setting.New("user-data-namespace", name(&g.UserDataNamespace), "moorline-user-data",
			"The only namespace whose Secrets a group may use as user data."),
	}
}
