package annotation

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// kind reads one type of value into a field. set leaves the field alone when it fails.
type kind struct {
	accepts string
	set     func(text string) bool
}

func parsed[T any](accepts string, field *T, parse func(string) (T, bool)) kind {
	return kind{accepts, func(text string) bool {
		value, ok := parse(text)
		if ok {
			*field = value
		}
		return ok
	}}
}

// orUnset makes an empty value mean the same as no annotation.
func orUnset(k kind) kind {
	return kind{k.accepts, func(text string) bool { return text == "" || k.set(text) }}
}

// writtenBack is an annotation of the controller's own, which is no setting.
func writtenBack() kind { return kind{"written by the controller", func(string) bool { return true }} }

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

func boolean(field *bool) kind { return parsed("true or false", field, parseBool) }

func integer(field *int, low, high int) kind {
	return parsed(fmt.Sprintf("a whole number from %d to %d", low, high), field, func(text string) (int, bool) {
		value, err := strconv.Atoi(text)
		return value, err == nil && low <= value && value <= high
	})
}

// span reads a number of units, or a duration that is a whole number of them.
func span(field *int, unit time.Duration, unitName string, low, high int) kind {
	accepts := fmt.Sprintf("%s from %d to %d, or a duration such as 5s", unitName, low, high)
	return parsed(accepts, field, func(text string) (int, bool) {
		value, err := strconv.Atoi(text)
		if err != nil {
			duration, err := time.ParseDuration(text)
			if err != nil || duration%unit != 0 {
				return 0, false
			}
			value = int(duration / unit)
		}
		return value, low <= value && value <= high
	})
}

func text(accepts string, field *string) kind {
	return parsed(accepts, field, func(text string) (string, bool) { return text, len(text) <= ownership.MaxText })
}

var idPattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$`)

// id takes an empty value too, which overrides the configuration where that is possible.
// OpenStack finds a UUID in any letter case, and answers in lower case.
func id(field *string) kind {
	const uuidLength = 36
	return parsed("an OpenStack ID", field, func(text string) (string, bool) {
		if len(text) == uuidLength {
			text = strings.ToLower(text)
		}
		return text, text == "" || idPattern.MatchString(text)
	})
}

func oneOf[T ~string](field *T, choices ...string) kind {
	return parsed("one of "+strings.Join(choices, ", "), field, func(text string) (T, bool) {
		choice, ok := choose(choices, text)
		return T(choice), ok
	})
}

func choose(choices []string, text string) (string, bool) {
	for _, choice := range choices {
		if strings.EqualFold(choice, text) {
			return choice, true
		}
	}
	return "", false
}

func proxy(field *octavia.Protocol) kind {
	return parsed("true, v1, v2 or false", field, func(text string) (octavia.Protocol, bool) {
		on, ok := parseBool(text)
		switch {
		case on || strings.EqualFold(text, "v1"):
			return octavia.Proxy, true
		case strings.EqualFold(text, "v2"):
			return octavia.ProxyV2, true
		}
		return "", ok || text == "" || strings.EqualFold(text, "none")
	})
}

func hostname(field *string) kind {
	return parsed("a DNS name", field, func(text string) (string, bool) {
		text = strings.ToLower(text)
		_, err := netip.ParseAddr(text)
		return text, err != nil && len(validation.IsDNS1123Subdomain(text)) == 0
	})
}

func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address.Unmap(), err == nil && address.Zone() == ""
}

func ipv4(field *netip.Addr) kind {
	return parsed("an IPv4 address", field, func(text string) (netip.Addr, bool) {
		address, ok := parseAddress(text)
		return address, ok && address.Is4()
	})
}

func items(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// list reads items that commas or blanks separate, and drops repeats.
func list[T comparable](accepts string, limit int, field *[]T, parse func(string) (T, bool)) kind {
	return parsed(fmt.Sprintf("up to %d %s, separated by commas", limit, accepts), field,
		func(text string) ([]T, bool) {
			all := items(text)
			if len(all) > limit || len(all) == 0 && text != "" {
				return nil, false
			}
			var values []T
			for _, item := range all {
				value, ok := parse(item)
				if !ok {
					return nil, false
				}
				if !slices.Contains(values, value) {
					values = append(values, value)
				}
			}
			return values, true
		})
}

func ranges(field *[]netip.Prefix) kind {
	return list("ranges such as 192.0.2.0/24", maxSourceRanges, field, func(text string) (netip.Prefix, bool) {
		prefix, err := netip.ParsePrefix(text)
		return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
	})
}

func userTags(field *[]string) kind {
	accepts := fmt.Sprintf("tags of at most %d bytes, without kube_service_ or %s", maxTagBytes, ownership.TagPrefix)
	return list(accepts, maxListItems, field, func(tag string) (string, bool) {
		return tag, len(tag) <= maxTagBytes && !strings.Contains(tag, "kube_service_") &&
			!strings.Contains(tag, ownership.TagPrefix)
	})
}

func headers(field *[]string) kind {
	known := []string{
		ForwardedFor, "X-Forwarded-Port", "X-Forwarded-Proto", "X-SSL-Client-Verify", "X-SSL-Client-Has-Cert",
		"X-SSL-Client-DN", "X-SSL-Client-CN", "X-SSL-Issuer", "X-SSL-Client-SHA1", "X-SSL-Client-Not-Before",
		"X-SSL-Client-Not-After",
	}
	accepts := "of X-Forwarded-For, X-Forwarded-Port, X-Forwarded-Proto and Octavia's X-SSL headers"
	return list(accepts, maxListItems, field, func(name string) (string, bool) { return choose(known, name) })
}
