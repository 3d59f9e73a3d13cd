package annotation

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// GroupName names the Services that share a load balancer. The zero value names none.
type GroupName struct{ Namespace, Name string }

// ParseGroup reads NAME, which is in the given namespace, or NAMESPACE/NAME.
func ParseGroup(text, namespace string) (GroupName, bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	group := GroupName{namespace, text}
	if namespace, name, qualified := strings.Cut(text, "/"); qualified {
		group = GroupName{namespace, name}
	}
	if len(validation.IsDNS1123Label(group.Namespace))+len(validation.IsDNS1123Label(group.Name)) > 0 {
		return GroupName{}, false
	}
	return group, true
}

// IsZero reports whether it names no group.
func (g GroupName) IsZero() bool { return g == GroupName{} }

func (g GroupName) String() string {
	if g.IsZero() {
		return ""
	}
	return g.Namespace + "/" + g.Name
}
