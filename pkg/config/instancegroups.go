package config

// InstanceGroups is the [InstanceGroups] section.
type InstanceGroups struct {
	UserDataNamespace string
}

func (g *InstanceGroups) settings() []setting {
	return []setting{
		{"user-data-namespace", text(&g.UserDataNamespace), "kube-system", "The one namespace whose Secrets a group " +
			"may use as user data."},
	}
}
