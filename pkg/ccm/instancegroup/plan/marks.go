package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// Keys of a server's metadata, in which Nova allows no slash.
const (
	// OwnerKey holds the group's UID, and GroupKey its name.
	OwnerKey    = ownership.TagPrefix + "instance-group"
	GroupKey    = ownership.TagPrefix + "instance-group-name"
	memberKey   = ownership.TagPrefix + "member"
	templateKey = ownership.TagPrefix + "template"
)

const (
	// maxNamePrefix leaves room for a hash and an ordinal in a host name of 63 characters.
	maxNamePrefix  = 45
	nameHashDigits = 5

	floatingIPText = "Floating IP of server "
)

// Marks names a group's resources and recognises them.
type Marks struct {
	Owner   ownership.Owner
	Cluster ownership.Cluster
}

// MarksOf gives the marks of a group in a cluster.
func MarksOf(group *v1alpha1.InstanceGroup, cluster ownership.Cluster) Marks {
	return Marks{Owner: ownership.Owner{
		Kind: ownership.InstanceGroup, UID: string(group.UID), Name: group.Name,
	}, Cluster: cluster}
}

// Tags go on a member's server, ports and floating IP. The cluster's name proves nothing,
// but is what [Networking] tagged-ports-only looks for.
func (m Marks) Tags(member string) []string {
	tags := []string{m.Cluster.Tag(), m.Owner.ShortTag(), ownership.Short(ownership.Tag("server", member))}
	if m.Cluster.Name != "" {
		tags = append(tags, ownership.Short(m.Cluster.Name))
	}
	return tags
}

// Metadata goes on a member's server.
func (m Marks) Metadata(member v1alpha1.Member) map[string]string {
	return map[string]string{
		OwnerKey: m.Owner.UID, GroupKey: m.Owner.Name, memberKey: member.Name, templateKey: member.Template,
	}
}

// PortDescription is the same for all of a group's ports, so that one list finds those that
// have no tags yet.
func (m Marks) PortDescription() string {
	return m.Owner.Stamp(m.Cluster).Describe("Port of instance group " + m.Owner.Name)
}

// FloatingIPDescription names the server that the address is for.
func (m Marks) FloatingIPDescription(member string) string {
	return m.Owner.Stamp(m.Cluster).Describe(floatingIPText + member)
}

// OwnsServer reports whether the server was made for the group. Either mark is enough, since
// one call can replace all of a server's tags or all of its metadata.
func (m Marks) OwnsServer(server nova.Server) bool {
	return m.Owner.UID != "" &&
		(server.Metadata[OwnerKey] == m.Owner.UID || slices.Contains(server.Tags, m.Owner.ShortTag()))
}

// Owns reports whether a port or floating IP was made for the group.
func (m Marks) Owns(resource neutron.Standard) bool {
	return m.Owner.Owns(resource.Description) || slices.Contains(resource.Tags, m.Owner.ShortTag())
}

// memberName is unique in the project, and is the server's host name.
func (m Marks) memberName(ordinal int64) string {
	prefix := strings.TrimRight(strings.ReplaceAll(ownership.Cut(m.Owner.Name, maxNamePrefix), ".", "-"), "-")
	return fmt.Sprintf("%s-%s-%d", prefix, ownership.Hash(m.Owner.UID)[:nameHashDigits], ordinal)
}

// splitNumber takes the last number off a name such as workers-1a2b3-7. It is -1 if there is none.
func splitNumber(name string) (string, int64) {
	at := strings.LastIndexByte(name, '-')
	number, err := strconv.ParseUint(name[at+1:], 10, 31)
	if at < 0 || err != nil {
		return name, -1
	}
	return name[:at], int64(number)
}

// PortName tells which member and which of its networks a port is for.
func PortName(member string, network int) string { return fmt.Sprintf("%s-%d", member, network) }

func memberOfFloatingIP(ip neutron.FloatingIP) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(ip.Description, floatingIPText), " ")
	return name
}

// ServerGroupSuffix ends the name of each of a cluster's server groups. It is their only
// mark, since Nova stores nothing else on them.
func ServerGroupSuffix(cluster ownership.Cluster) string { return "-" + ownership.Hash(cluster.ID) }

// ServerGroupName is the name of the group's server group, and empty if it wants none.
func ServerGroupName(group *v1alpha1.InstanceGroup, cluster ownership.Cluster) string {
	if Policy(group) == v1alpha1.NoServerGroup {
		return ""
	}
	name := cmp.Or(strings.TrimSpace(group.Annotations[v1alpha1.ServerGroupAnnotation]), group.Name)
	suffix := ServerGroupSuffix(cluster)
	if len(name)+len(suffix) > ownership.MaxText {
		suffix = "-" + ownership.Hash(name) + suffix
	}
	return ownership.Cut(name, ownership.MaxText-len(suffix)) + suffix
}

// Policy is the group's server group policy.
func Policy(group *v1alpha1.InstanceGroup) string {
	return cmp.Or(group.Spec.ServerGroupPolicy, v1alpha1.DefaultServerGroupPolicy)
}

func templateHash(group *v1alpha1.InstanceGroup) string {
	template := group.Spec.Template
	template.ServerGroupPolicy = Policy(group)
	content, _ := json.Marshal(template) // It holds only strings and numbers.
	parts := []string{string(content), strings.TrimSpace(group.Annotations[v1alpha1.ServerGroupAnnotation])}
	if restart := group.Annotations[v1alpha1.RestartedAtAnnotation]; restart != "" {
		parts = append(parts, restart)
	}
	return ownership.Hash(parts...)
}
