package annotation

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
	"github.com/moorline/moorline/pkg/suggest"
)

// unknownKeys handles the annotations that no table has. Ignoring a misspelled restriction would expose the
// Service, so that is an error. Any other key with our prefix gets one of the returned warnings.
func (p *parser) unknownKeys() []string {
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(p.service.Annotations)) {
		if p.known[key] {
			continue
		}
		meant := misspelled(key)
		if p.wouldRestrict(meant, p.service.Annotations[key]) {
			p.failAs(meant, key+" is unknown and looks like "+meant+", which limits access; rename or remove it")
		} else if meant != "" || hasOurPrefix(key) {
			unknown = append(unknown, key)
		}
		if meant == KeepFloatingIP && !setting.IsFalse(p.service.Annotations[key]) {
			p.settings.KeepFloatingIP = true
		}
	}
	if len(unknown) > maxUnknown {
		p.fail("metadata.annotations", "%d annotations are unknown, such as %s, and the limit is %d; remove them",
			len(unknown), unknown[0], maxUnknown)
		return nil
	}
	return fitMessage(unknown, p.describeUnknown)
}

// misspelled returns the annotation that an unknown key resembles, among those that are harmful to ignore.
// The rules are stricter than those for a hint, so that another cloud's annotation never matches.
func misspelled(key string) string {
	name := nameOf(key)
	if strings.HasPrefix(key, portPrefix) {
		// The port's own name may be anything, "internal" included.
		name = key[strings.LastIndex(key, ".")+1:]
	}
	switch {
	case suggest.Within(name, nameOf(Internal), 3):
		return Internal
	case suggest.Within(name, nameOf(SourceRanges), 2):
		return SourceRanges
	case !hasOurPrefix(key):
		return ""
	case suggest.HasWord(name, "internal"):
		return Internal
	case suggest.HasWord(name, "sourcerange"), suggest.HasWord(name, "allowedcidr"):
		return SourceRanges
	case suggest.Within(name, nameOf(class), 1):
		return class
	}
	for edits := range 3 {
		for _, known := range []string{
			KeepFloatingIP, floatingNetworkID, floatingSubnetID, floatingSubnet, floatingSubnetTags,
		} {
			if suggest.Within(name, nameOf(known), edits) {
				return known
			}
		}
	}
	return ""
}

// wouldRestrict reports whether text, under the key that was meant, could exclude a client that is admitted now.
func (p *parser) wouldRestrict(meant, text string) bool {
	s := p.settings
	if actual, given := p.service.Annotations[meant]; given && actual == text {
		return false
	}
	switch meant {
	case "", KeepFloatingIP:
		return false
	case Internal:
		return !s.Internal && !setting.IsFalse(text)
	case SourceRanges:
		return len(p.service.Spec.LoadBalancerSourceRanges) == 0 && !admitsEveryone(text)
	}
	// The others choose the floating network, which may be a private one.
	return !s.Internal && !s.given[meant] && strings.TrimSpace(text) != ""
}

func admitsEveryone(text string) bool {
	var prefixes []netip.Prefix
	return ranges(&prefixes).MaxBytes(maxValueBytes).Set(text) == nil &&
		!slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Bits() > 0 })
}

// hasOurPrefix allows for a typo in the prefix.
func hasOurPrefix(key string) bool {
	prefix, name, _ := strings.Cut(key, "/")
	return suggest.Within(prefix, openstackPrefix, 3) || suggest.Within(prefix, moorlinePrefix, 1) ||
		strings.HasSuffix(prefix, "kubernetes.io") && strings.HasPrefix(name, "openstack")
}

func nameOf(key string) string { return key[strings.LastIndex(key, "/")+1:] }

func (p *parser) describeUnknown(key string) string {
	meant := misspelled(key)
	if meant == KeepFloatingIP && !setting.IsFalse(p.service.Annotations[key]) {
		return key + " is unknown and is taken as " + meant + "; rename it"
	}
	warning := key + " is unknown and has no effect"
	if strings.HasPrefix(key, portPrefix) {
		warning = key + " has no effect, because this Service has no such TCP port"
		port := key[:strings.LastIndex(key, ".")+1]
		if p.known[port+"protocol"] {
			warning = key + " has no effect, because a port has no such setting"
		}
	}
	if meant == "" {
		meant = p.nearest(key)
	}
	if meant != "" {
		warning += "; did you mean " + meant + "?"
	}
	return warning
}

// nearest compares only what follows the prefix. That finds the right name under a wrong prefix, and keeps a
// long common prefix from making all keys look alike.
func (p *parser) nearest(key string) string {
	keys := slices.Sorted(maps.Keys(p.known))
	names := make([]string, len(keys))
	for i, known := range keys {
		names[i] = nameOf(known)
	}
	if i := slices.Index(names, suggest.Nearest(nameOf(key), names)); i >= 0 {
		return keys[i]
	}
	return ""
}
