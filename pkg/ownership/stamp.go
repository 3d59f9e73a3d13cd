package ownership

import (
	"fmt"
	"regexp"
	"strings"
)

// Stamp is the mark at the end of a Neutron resource's description. Unlike a Neutron tag it
// goes in the create request, so no crash can leave the resource unmarked.
type Stamp struct {
	Kind      Kind
	UID       string
	ClusterID string
}

var stampPattern = regexp.MustCompile(`\[moorline\.io/([a-z-]+)=([^\s\]]+) cluster=([^\s\]]*)\]$`)

// Stamp gives the stamp of the owner's resources in the cluster.
func (o Owner) Stamp(cluster Cluster) Stamp {
	return Stamp{Kind: o.Kind, UID: o.UID, ClusterID: cluster.ID}
}

// Owns reports whether a description ends in the owner's stamp, whichever cluster it names.
func (o Owner) Owns(description string) bool {
	stamp, ok := ParseStamp(description)
	return ok && stamp.Kind == o.Kind && stamp.UID == o.UID
}

// Describe gives a description of text for people followed by the stamp. The text is cut to
// make room.
func (s Stamp) Describe(text string) string {
	suffix := fmt.Sprintf(" [moorline.io/%s=%s cluster=%s]", s.Kind, s.UID, s.ClusterID)
	return strings.TrimSpace(Cut(text, max(0, MaxText-len(suffix))) + suffix)
}

// KeepPrefix starts the description of a stamped resource that must outlive its owner, even
// when the cluster is destroyed before the stamp can be taken off.
const KeepPrefix = "To be kept: "

// Kept reports whether a description says that the resource must never be deleted.
func Kept(description string) bool { return strings.HasPrefix(description, KeepPrefix) }

// ParseStamp reads the stamp that ends a description.
func ParseStamp(description string) (Stamp, bool) {
	match := stampPattern.FindStringSubmatch(description)
	if match == nil {
		return Stamp{}, false
	}
	return Stamp{Kind: Kind(match[1]), UID: match[2], ClusterID: match[3]}, true
}
