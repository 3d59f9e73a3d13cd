package ownership

import "strings"

const (
	// TagPrefix starts every tag of ours. It has no slash because tags appear in URL paths.
	TagPrefix = "moorline.io:"

	// maxShortTag is Nova's limit, and Neutron's on older releases.
	maxShortTag = 60

	clusterKey = "cluster"
)

// Tag gives the tag for a key and a value, for Octavia, which allows 255 characters.
func Tag(key, value string) string { return TagPrefix + key + "=" + value }

// Values gives the value of every tag that has the key.
func Values(tags []string, key string) []string {
	var values []string
	prefix := Tag(key, "")
	for _, tag := range tags {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			values = append(values, value)
		}
	}
	return values
}

// Short makes a tag fit Nova and Neutron. One that is too long, or holds a comma or a slash,
// is altered and ends in a hash of the original, so that distinct tags stay distinct.
func Short(tag string) string {
	clean := strings.NewReplacer(",", "-", "/", "-").Replace(tag)
	if clean == tag && len(tag) <= maxShortTag {
		return tag
	}
	suffix := "-" + Hash(tag)
	return Cut(clean, maxShortTag-len(suffix)) + suffix
}

// Tag marks a resource as belonging to the cluster. It fits every service.
func (c Cluster) Tag() string { return Short(Tag(clusterKey, c.ID)) }

// ClusterIDs gives the clusters that the tags name.
func ClusterIDs(tags []string) []string { return Values(tags, clusterKey) }

// Tag marks an Octavia object as the owner's.
func (o Owner) Tag() string { return Tag(string(o.Kind), o.UID+":"+o.Namespace+":"+o.Name) }

// ShortTag marks a Nova or Neutron resource as the owner's. It can be compared but not parsed.
func (o Owner) ShortTag() string { return Short(Tag(string(o.Kind), o.UID)) }

// Owners gives the owners of one kind that the tags of an Octavia object name.
func Owners(tags []string, kind Kind) []Owner {
	var owners []Owner
	for _, value := range Values(tags, string(kind)) {
		if parts := strings.Split(value, ":"); len(parts) == 3 && parts[0] != "" {
			owners = append(owners, Owner{Kind: kind, UID: parts[0], Namespace: parts[1], Name: parts[2]})
		}
	}
	return owners
}
