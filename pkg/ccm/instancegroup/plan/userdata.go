package plan

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/suggest"
)

// maxUserData is Nova's limit of 65,535 characters, before base64.
const maxUserData = 65535 / 4 * 3

// placeholder has a form of its own, so that shell variables and cloud-init's templates pass.
var placeholder = regexp.MustCompile(`\$\{MOORLINE_[A-Z0-9_]{1,40}\}`)

// UserData fills in a member's names and addresses.
func UserData(text config.Secret, group string, member v1alpha1.Member, network Network) (config.Secret, error) {
	values := map[string]string{
		"${MOORLINE_GROUP}":       group,
		"${MOORLINE_NAME}":        member.Name,
		"${MOORLINE_ZONE}":        member.Zone,
		"${MOORLINE_FIXED_IP}":    cmp.Or(network.FixedAddresses()...),
		"${MOORLINE_FLOATING_IP}": network.FloatingIP.Address,
		"${MOORLINE_ADDRESSES}":   strings.Join(network.AllAddresses(), ","),
	}
	for _, name := range placeholder.FindAllString(string(text), -1) {
		if _, ok := values[name]; ok {
			continue
		}
		known := slices.Sorted(maps.Keys(values))
		return "", fmt.Errorf("the user data has the unknown placeholder %s; use %s",
			name, cmp.Or(suggest.Nearest(name, known), "one of "+strings.Join(known, ", ")))
	}
	filled := placeholder.ReplaceAllStringFunc(string(text), func(name string) string { return values[name] })
	// cloud-init would not see the "#cloud-config" behind a byte-order mark.
	filled = strings.TrimPrefix(filled, "\ufeff")
	if len(filled) > maxUserData {
		return "", fmt.Errorf("the user data has %d bytes, and Nova takes %d at most. "+
			"Shorten it, or move a part into the image", len(filled), maxUserData)
	}
	return config.Secret(filled), nil
}
