package annotation

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

// writtenBack is the value of an annotation that the controller writes and Parse does not read.
func writtenBack() setting.Value {
	return setting.Func("written by the controller", func(string) error { return nil })
}

// timeIn reads a number of units up to most, or a duration that is a whole number of them.
func timeIn(field *int, unit time.Duration, unitName string, most int) setting.Value {
	accepts := fmt.Sprintf("%s from 0 to %d, or a duration such as 5s", unitName, most)
	return setting.Parsed(accepts, field, func(text string) (int, bool) {
		value, err := strconv.Atoi(text)
		if err != nil {
			duration, err := time.ParseDuration(text)
			if err != nil || duration%unit != 0 {
				return 0, false
			}
			value = int(duration / unit)
		}
		return value, 0 <= value && value <= most
	})
}

var idPattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$`)

// id also takes an empty value, which can override cloud.conf. It stores a UUID in lower case,
// as OpenStack returns it.
func id(field *string) setting.Value {
	const uuidLength = 36
	return setting.Parsed("an OpenStack ID", field, func(text string) (string, bool) {
		if len(text) == uuidLength {
			text = strings.ToLower(text)
		}
		return text, text == "" || idPattern.MatchString(text)
	})
}

func proxy(field *octavia.Protocol) setting.Value {
	return setting.Parsed("true, v1, v2 or false", field, func(text string) (octavia.Protocol, bool) {
		on, ok := setting.ParseBool(text)
		switch {
		case on || strings.EqualFold(text, "v1"):
			return octavia.Proxy, true
		case strings.EqualFold(text, "v2"):
			return octavia.ProxyV2, true
		}
		return "", ok || text == "" || strings.EqualFold(text, "none")
	})
}

func hostname(field *string) setting.Value {
	return setting.Parsed("a DNS name", field, func(text string) (string, bool) {
		text = strings.ToLower(text)
		_, err := netip.ParseAddr(text)
		return text, err != nil && len(validation.IsDNS1123Subdomain(text)) == 0
	}).MaxBytes(validation.DNS1123SubdomainMaxLength)
}

func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address.Unmap(), err == nil && address.Zone() == ""
}

func ipv4(field *netip.Addr) setting.Value {
	return setting.Parsed("an IPv4 address", field, func(text string) (netip.Addr, bool) {
		address, ok := parseAddress(text)
		return address, ok && address.Is4()
	})
}

func ranges(field *[]netip.Prefix) setting.Value {
	return setting.List("CIDRs such as 192.0.2.0/24", maxSourceRanges, field, func(text string) (netip.Prefix, bool) {
		prefix, err := netip.ParsePrefix(text)
		return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
	})
}

const everyNamespace = "*"

func namespaces(field *[]string) setting.Value {
	return setting.List("namespaces", maxListItems, field, func(name string) (string, bool) {
		name = strings.ToLower(name)
		return name, name == everyNamespace || len(validation.IsDNS1123Label(name)) == 0
	})
}

func userTags(field *[]string) setting.Value {
	const legacyPrefix = "kube_service_"
	items := fmt.Sprintf("tags of at most %d bytes that contain neither %s nor %s",
		maxTagBytes, ownership.TagPrefix, legacyPrefix)
	return setting.List(items, maxListItems, field, func(tag string) (string, bool) {
		reserved := strings.Contains(tag, legacyPrefix) || strings.Contains(tag, ownership.TagPrefix)
		return tag, len(tag) <= maxTagBytes && !reserved
	})
}

func headers(field *[]string) setting.Value {
	known := []string{
		ForwardedFor, "X-Forwarded-Port", "X-Forwarded-Proto", "X-SSL-Client-Verify", "X-SSL-Client-Has-Cert",
		"X-SSL-Client-DN", "X-SSL-Client-CN", "X-SSL-Issuer", "X-SSL-Client-SHA1", "X-SSL-Client-Not-Before",
		"X-SSL-Client-Not-After",
	}
	const items = "header names (X-Forwarded-For, X-Forwarded-Port, X-Forwarded-Proto or Octavia's X-SSL headers)"
	return setting.List(items, maxListItems, field, func(name string) (string, bool) {
		return setting.Choose(known, name)
	})
}

func className(field *string, cfg *config.Config) setting.Value {
	accepts := "the name of a class in cloud.conf"
	if names := slices.Sorted(maps.Keys(cfg.LoadBalancerClasses)); len(names) > 0 {
		accepts += ": " + setting.Alternatives(names)
	}
	return setting.Parsed(accepts, field, func(name string) (string, bool) {
		_, ok := cfg.LoadBalancerClasses[name]
		return name, ok
	})
}

func validCertificate(ref string, cfg *config.Config) bool {
	if len(ref) > ownership.MaxText {
		return false
	}
	_, err := barbican.ParseRef(ref)
	return err == nil || cfg.LoadBalancer.ContainerStore != "barbican"
}

func certificate(field *string, cfg *config.Config) setting.Value {
	const accepts = "a Barbican URL that ends in containers/ID or secrets/ID"
	return setting.Parsed(accepts, field, func(ref string) (string, bool) {
		return ref, ref == "" || validCertificate(ref, cfg)
	})
}

func certificates(field *[]string, cfg *config.Config) setting.Value {
	return setting.List("Barbican URLs", maxListItems, field, func(ref string) (string, bool) {
		return ref, validCertificate(ref, cfg)
	})
}

func secrets(field *[]string, cfg *config.Config) setting.Value {
	const limit = 10
	names := setting.List("names of Secrets", limit, field, func(name string) (string, bool) {
		return name, len(validation.IsDNS1123Subdomain(name)) == 0
	})
	return setting.Func(names.Accepts, func(text string) error {
		if text != "" && cfg.LoadBalancer.ContainerStore != "barbican" {
			return errors.New("needs container-store=barbican in cloud.conf")
		}
		return names.Set(text)
	})
}

func group(field *GroupName, namespace string) setting.Value {
	return setting.Parsed("a name such as edge, or NAMESPACE/NAME", field, func(text string) (GroupName, bool) {
		return ParseGroup(text, namespace)
	})
}

func provider(field *string) setting.Value {
	return setting.Parsed("a provider's name, such as amphora or ovn", field, func(text string) (string, bool) {
		return strings.ToLower(text), idPattern.MatchString(text)
	})
}
