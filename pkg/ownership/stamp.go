package ownership

import (
	"fmt"
	"regexp"
	"strings"
)

// Stamp is the mark in a Neutron resource's description. Unlike a Neutron tag it
// goes in the create request, so no crash can leave the resource unmarked.
type Stamp struct {
	Kind      Kind
	UID       string
	ClusterID string
}

var stampPattern = regexp.MustCompile(`\[moorline\.io/([a-z-]+)=([^\s\]]+) cluster=([^\s\]]*)\](?: |$)`)

// Stamp gives the stamp of the owner's resources in the cluster.
func (o Owner) Stamp(cluster Cluster) Stamp {
	return Stamp{Kind: o.Kind, UID: o.UID, ClusterID: cluster.ID}
}

// Owns reports whether a description has the owner's stamp, whichever cluster it names.
func (o Owner) Owns(description string) bool {
	stamp, ok := ParseStamp(description)
	return ok && stamp.Kind == o.Kind && stamp.UID == o.UID
}

// Describe gives a description of text for people followed by the stamp. The text is cut to
// make room.
func (s Stamp) Describe(text string) string {
	suffix := " " + s.text()
	return strings.TrimSpace(Cut(text, max(0, MaxText-len(suffix))) + suffix)
}

// Between gives a description with the stamp between subject and end. Magnum and the Cluster API
// janitor find a cluster's resources by how the description starts and ends, so subject is cut first.
func (s Stamp) Between(start, subject, end string) string {
	middle := " " + s.text() + " "
	room := max(0, MaxText-len(start)-len(middle))
	end = Cut(end, room)
	return strings.TrimSpace(start + Cut(subject, room-len(end)) + middle + end)
}

func (s Stamp) text() string {
	return fmt.Sprintf("[moorline.io/%s=%s cluster=%s]", s.Kind, s.UID, s.ClusterID)
}

// KeepPrefix starts the description of a stamped resource that must outlive its owner, even
// when the cluster is destroyed before the stamp can be taken off.
const KeepPrefix = "To be kept: "

// Kept reports whether a description says that the resource must never be deleted.
func Kept(description string) bool { return strings.HasPrefix(description, KeepPrefix) }

// ParseStamp reads the last stamp in a description, so that the text before it cannot forge one.
func ParseStamp(description string) (Stamp, bool) {
	matches := stampPattern.FindAllStringSubmatch(description, -1)
	if matches == nil {
		return Stamp{}, false
	}
	match := matches[len(matches)-1]
	return Stamp{Kind: Kind(match[1]), UID: match[2], ClusterID: match[3]}, true
}
